/* What the shell knows of a model. `description.py` writes these records, and explains their fields. */
#ifndef SHELL_H
#define SHELL_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cntk_model.h"

enum { EVALUATE, TRAIN, FORWARD, BACKWARD, UPDATE, PROGRAMS };
enum { ROLES = CNTK_CRITERION + 1 };
enum { BATCH = 0, NONE = -1 };                /* numbers of arrays */
enum { STARTS = 1, COLUMNS = 2 };             /* the arrays after a sparse input's values */
enum { NEXT_FRAMES = 1, GOING_ON = 2 };       /* the arrays after a stream's frames */

/* A list or a text, `offset` bytes into the description. */
typedef struct { int64_t offset, count; } span;
#define ITEMS(model, type, list) ((const type *)((const char *)(model)->plan + (list).offset))
#define EACH(model, type, x, list) \
    for (const type *x = ITEMS(model, type, list), *x##_end = x + (list).count; x < x##_end; x++)

typedef struct { int64_t width, length; span initial; } array_plan;
typedef struct { span name, shape; int64_t size, dynamic_axes, is_sparse, array, lengths; } tensor_plan;
typedef struct { int64_t array, word, rank; } binding;
typedef struct { int64_t words; span inputs, storages, arguments, results, messages; int64_t stream, state_size; } program_plan;
typedef struct { int64_t array; double share; } rate_plan;
typedef struct {
    int64_t threads_word, hook_word, most_threads, alignment, slack, no_memory, stopped, learner_kind;
    span arrays, tensors, programs, rates, cannot_carry, file, file_arrays, learner_arrays;
} model_plan;

/* A program's machine code. The hook may be null. */
typedef int64_t entry(int64_t *frame);
typedef struct { entry *run, *fetch, *release; void *hook; } program_code;

typedef struct {
    void *block;
    char *data;
    int64_t width, count, capacity;
    bool given; /* by the caller, or by a step */
} array;

struct cntk_model {
    const model_plan *plan;
    span programs; /* for the target that runs here */
    const program_code *code;
    int (*close)(void *plan); /* tells whoever made the handle that it is gone */
    array *arrays;
    int64_t *frames[PROGRAMS];
    int64_t threads;
    bool carries, has_forward, has_gradients;
};

static __thread char last_error[1024];

__attribute__((format(printf, 2, 3))) static cntk_status fail(cntk_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
    return status;
}

#define TRY(call) do { cntk_status status_ = (call); if (status_) return status_; } while (0)
#define NEED(pointer) do { if (!(pointer)) return fail(CNTK_BAD_ARGUMENT, "'%s' is null", #pointer); } while (0)

static cntk_status no_memory(void) { return fail(CNTK_NO_MEMORY, "there is not enough memory"); }

/* Generated code keeps packed copies of weights, and knows by the word before them whether they are stale. */
static void mark_written(array *x) { ((int64_t *)x->data)[-1]++; }

#endif
