# softmax composes its network at run time, with libcntk. online links an exported model, and no Python.
# `make Online.exe` builds the C# example, with Mono.
CNTK ?= $(firstword $(wildcard ../../.venv/bin/cntk) cntk)
OUT ?= .
CFLAGS ?= -std=c99 -O2 -Wall -Wextra -pedantic
LIBCNTK = $(abspath $(OUT))/build/libcntk
EXPORTED = $(abspath $(OUT))/build/online

all: $(OUT)/softmax $(OUT)/online

$(LIBCNTK)/cntk.h:
	$(CNTK) build-c -o $(LIBCNTK)

$(EXPORTED)/cntk_model.h: online.cntk
	$(CNTK) export-c online.cntk -o $(EXPORTED)

$(OUT)/softmax: softmax.c $(LIBCNTK)/cntk.h
	$(CC) $(CFLAGS) -I$(LIBCNTK) softmax.c -L$(LIBCNTK) -Wl,-rpath,$(LIBCNTK) -lcntk -o $@

$(OUT)/online: online.c $(EXPORTED)/cntk_model.h
	$(CC) $(CFLAGS) -I$(EXPORTED) online.c $(EXPORTED)/cntk_model.o -pthread -lm -o $@

$(OUT)/Online.exe: Online.cs $(EXPORTED)/cntk_model.h
	mcs Online.cs -out:$@
	cp $(EXPORTED)/libcntk_model.* $(OUT)

clean:
	rm -rf $(LIBCNTK) $(EXPORTED) $(addprefix $(OUT)/,softmax online Online.exe libcntk_model.*)

.PHONY: all clean
