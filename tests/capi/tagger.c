/* tagger STEPS FILE: trains an exported tagger on made-up sentences, and saves it. On the way it makes every mistake
 * that a caller can, none of which may have an effect. `test_tagger.py` makes up the same sentences. */
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cntk_model.h"

enum { WORDS = 50, TAGS = 7, BATCH = 12, MOST = BATCH * 9, WORD_INPUT = 0, TAG_INPUT = 1 };
static cntk_model *model;
static int64_t lengths[BATCH], frames;
static int32_t starts[MOST + 1], words[MOST];
static float ones[MOST], tags[MOST * TAGS], scores[MOST * TAGS];

#define GIVES(status, call) \
    if ((call) != status) exit(printf("line %d: %s\n", __LINE__, cntk_last_error()) > 0)
#define OK(call) GIVES(CNTK_OK, call)
#define BAD(call) GIVES(CNTK_BAD_ARGUMENT, call)

static void feed(int step) {
    frames = 0;
    memset(tags, 0, sizeof tags);
    for (int i = 0; i < BATCH; i++) {
        lengths[i] = 1 + (5 * i + step % 3) % 9;
        for (int t = 0; t < lengths[i]; t++, frames++) {
            words[frames] = (7 * i + 3 * t + step) % WORDS;
            tags[frames * TAGS + (words[frames] + t) % TAGS] = ones[frames] = 1;
            starts[frames + 1] = (int32_t)frames + 1;
        }
    }
    OK(cntk_set_lengths(model, WORD_INPUT, lengths, BATCH));
    OK(cntk_set_sparse(model, WORD_INPUT, starts, frames, words, ones, frames));
    OK(cntk_set(model, CNTK_INPUT, TAG_INPUT, tags, frames * TAGS));
}

static void pass_nulls(void) {
    int32_t index;
    cntk_tensor tensor;
    double rate;
    BAD(cntk_create(NULL));
    cntk_free(NULL);
    BAD(cntk_set_threads(NULL, 1));
    BAD(cntk_count(NULL, CNTK_INPUT, &index));
    BAD(cntk_count(model, CNTK_INPUT, NULL));
    BAD(cntk_describe(NULL, CNTK_INPUT, 0, &tensor));
    BAD(cntk_describe(model, CNTK_INPUT, 0, NULL));
    BAD(cntk_find(model, CNTK_INPUT, NULL, &index));
    BAD(cntk_find(model, CNTK_INPUT, "words", NULL));
    BAD(cntk_set(NULL, CNTK_INPUT, TAG_INPUT, tags, TAGS));
    BAD(cntk_set(model, CNTK_INPUT, TAG_INPUT, NULL, TAGS));
    BAD(cntk_set_sparse(model, WORD_INPUT, NULL, 1, words, ones, 1));
    BAD(cntk_set_sparse(model, WORD_INPUT, starts, 1, NULL, ones, 1));
    BAD(cntk_set_sparse(model, WORD_INPUT, starts, 1, words, NULL, 1));
    BAD(cntk_set_lengths(model, WORD_INPUT, NULL, 1));
    BAD(cntk_get(model, CNTK_OUTPUT, 0, NULL, MOST * TAGS, NULL));
    BAD(cntk_get_lengths(model, 0, NULL, BATCH, NULL));
    BAD(cntk_evaluate(NULL));
    BAD(cntk_train(NULL, NULL));
    BAD(cntk_forward(NULL, NULL));
    BAD(cntk_backward(NULL));
    BAD(cntk_update(NULL));
    BAD(cntk_get_learning_rate(NULL, &rate));
    BAD(cntk_get_learning_rate(model, NULL));
    BAD(cntk_set_learning_rate(NULL, 1));
    BAD(cntk_carry_state(NULL, 1));
    BAD(cntk_reset(NULL, -1));
    BAD(cntk_save(NULL, "x"));
    BAD(cntk_save(model, NULL));
    BAD(cntk_restore(NULL, "x"));
    BAD(cntk_restore(model, NULL));
}

static void pass_wrong_numbers(void) {
    int32_t index;
    int64_t count;
    BAD(cntk_set_threads(model, 0));
    BAD(cntk_count(model, (cntk_role)5, &index));
    BAD(cntk_find(model, CNTK_INPUT, "word", &index));
    BAD(cntk_set(model, CNTK_INPUT, 2, tags, TAGS));
    BAD(cntk_set(model, CNTK_INPUT, -1, tags, TAGS));
    BAD(cntk_set(model, CNTK_INPUT, TAG_INPUT, tags, TAGS + 1));
    BAD(cntk_set(model, CNTK_INPUT, TAG_INPUT, tags, -TAGS));
    BAD(cntk_set(model, CNTK_INPUT, TAG_INPUT, tags, INT64_MAX));
    BAD(cntk_set(model, CNTK_INPUT, WORD_INPUT, tags, WORDS));
    BAD(cntk_set(model, CNTK_OUTPUT, 0, tags, TAGS));
    BAD(cntk_set(model, CNTK_PARAMETER, 0, tags, 1));
    BAD(cntk_set_sparse(model, TAG_INPUT, starts, 1, words, ones, 1));
    BAD(cntk_set_sparse(model, WORD_INPUT, starts, -1, words, ones, 0));
    BAD(cntk_set_sparse(model, WORD_INPUT, starts, 2, words, ones, 3));
    BAD(cntk_set_lengths(model, WORD_INPUT, lengths, -1));
    BAD(cntk_set_lengths(model, WORD_INPUT, (int64_t[]){3, -1}, 2));
    BAD(cntk_get(model, CNTK_OUTPUT, 0, scores, 1, &count));
    assert(count == frames * TAGS);
    BAD(cntk_set_learning_rate(model, NAN));
    BAD(cntk_reset(model, BATCH));
    GIVES(CNTK_BAD_ORDER, cntk_backward(model));
    GIVES(CNTK_BAD_ORDER, cntk_update(model));

    for (int mistake = 0; mistake < 5; mistake++) {
        feed(0);
        if (mistake < 2) words[3] = mistake ? WORDS : -1;
        if (mistake == 2) starts[2] = MOST * 100;
        OK(cntk_set_sparse(model, WORD_INPUT, starts, frames, words, ones, frames));
        OK(cntk_set_lengths(model, WORD_INPUT, lengths, BATCH - (mistake == 3)));
        OK(cntk_set(model, CNTK_INPUT, TAG_INPUT, tags, (frames - (mistake == 4)) * TAGS));
        BAD(cntk_train(model, NULL));
        assert(strstr(cntk_last_error(), mistake == 4 ? "'tags'" : "'words'"));
    }
}

static void restore_damaged(const char *path) {
    static unsigned char file[1 << 20];
    OK(cntk_save(model, path));
    FILE *stream = fopen(path, "rb");
    size_t size = fread(file, 1, sizeof file, stream), places[] = {0, 5, 11, 12, 200, size / 2, size - 1};
    fclose(stream);
    for (int i = 0; i < 14; i++) {
        size_t place = places[i / 2];
        stream = fopen(path, "wb");
        file[place] ^= 1;
        fwrite(file, 1, i % 2 ? size : place, stream);
        file[place] ^= 1;
        fclose(stream);
        GIVES(CNTK_BAD_FILE, cntk_restore(model, path));
    }
    GIVES(CNTK_BAD_FILE, cntk_restore(model, "."));
    GIVES(CNTK_BAD_FILE, cntk_restore(model, "no/such/file"));
    GIVES(CNTK_BAD_FILE, cntk_save(model, "no/such/file"));
    GIVES(CNTK_BAD_FILE, cntk_save(model, "."));
}

int main(int count, char **arguments) {
    assert(count == 3);
    OK(cntk_create(&model));
    OK(cntk_set_threads(model, 2));
    GIVES(CNTK_BAD_ORDER, cntk_evaluate(model));
    GIVES(CNTK_BAD_ORDER, cntk_get(model, CNTK_OUTPUT, 0, scores, MOST * TAGS, NULL));
    for (int step = 0; step < atoi(arguments[1]); step++) {
        feed(step);
        OK(cntk_evaluate(model));
        if (step % 2) {
            OK(cntk_forward(model, NULL) || cntk_backward(model) || cntk_update(model));
        } else {
            OK(cntk_train(model, NULL));
        }
        OK(cntk_get(model, CNTK_OUTPUT, 0, scores, MOST * TAGS, NULL));
        if (step != 2) continue;
        pass_nulls();
        pass_wrong_numbers();
        restore_damaged(arguments[2]);
        OK(cntk_save(model, arguments[2]));
        cntk_free(model);
        OK(cntk_create(&model) || cntk_set_threads(model, 2) || cntk_restore(model, arguments[2]));
    }
    OK(cntk_save(model, arguments[2]));
    cntk_free(model);
    return 0;
}
