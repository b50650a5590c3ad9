/* The calls of `cntk_model.h`, for `exported.c` and `libcntk.c` to include. They move data, and compute nothing. */
#include "shell.h"

#include "system.c"

#include "tensors.c"

#include "steps.c"

#include "files.c"

const char *cntk_last_error(void) { return last_error; }

cntk_status cntk_set_threads(cntk_model *model, int32_t count) {
    NEED(model);
    if (count < 1) return fail(CNTK_BAD_ARGUMENT, "the number of threads must be at least 1, not %d", (int)count);
    model->threads = count < model->plan->most_threads ? count : model->plan->most_threads;
    return CNTK_OK;
}

void cntk_free(cntk_model *model) {
    if (!model) return;
    for (int i = 0; i < PROGRAMS && model->frames[i]; i++) {
        model->code[i].release(model->frames[i]);
        free(model->frames[i]);
    }
    for (int64_t i = 0; model->arrays && i < model->plan->arrays.count; i++) free(model->arrays[i].block);
    free(model->arrays);
    if (model->close) model->close((void *)model->plan);
    free(model);
}

static cntk_status furnish(cntk_model *model, int32_t threads) {
    TRY(cntk_set_threads(model, threads));
    array *x = model->arrays = calloc((size_t)model->plan->arrays.count, sizeof(array));
    if (!x) return no_memory();
    EACH(model, array_plan, plan, model->plan->arrays) {
        x->width = plan->width;
        x->given = plan->length != NONE;
        TRY(resize(model, x, x->given ? plan->length : 0));
        memcpy(x++->data, ITEMS(model, char, plan->initial), (size_t)plan->initial.count);
    }
    for (int i = 0; i < model->programs.count; i++) {
        int64_t *frame = model->frames[i] = calloc((size_t)program_at(model, i)->words, sizeof(int64_t));
        if (!frame) return no_memory();
        frame[model->plan->hook_word] = (int64_t)(intptr_t)model->code[i].hook;
        EACH(model, binding, storage, program_at(model, i)->storages)
            frame[storage->word] = (int64_t)(intptr_t)model->arrays[storage->array].data;
    }
    return restore(model, own_file(model), "the model's own file");
}

/* The plan and the code must last until `close` is called, which happens only if this succeeds. */
static cntk_status open_model(const model_plan *plan, int target, const program_code *code, int (*close)(void *),
                              int32_t threads, cntk_model **opened) {
    cntk_model *model = calloc(1, sizeof *model);
    if (!model) return no_memory();
    model->plan = plan;
    model->programs = ITEMS(model, span, plan->programs)[target];
    model->code = code;
    cntk_status status = furnish(model, threads);
    if (status) {
        cntk_free(model);
        return status;
    }
    model->close = close;
    *opened = model;
    return CNTK_OK;
}
