/* Evaluates, trains and saves a neural network from C99.
 *
 * This program learns from one sample, given a model with 2 features and 2 classes:
 *
 *     #include <stdio.h>
 *     #include "cntk_model.h"
 *
 *     int main(void) {
 *         float features[2] = {5, 2}, labels[2] = {1, 0}, scores[2];
 *         double loss;
 *         cntk_model *model = NULL;
 *         int failed = cntk_create(&model)
 *             || cntk_set(model, CNTK_INPUT, 0, features, 2)
 *             || cntk_set(model, CNTK_INPUT, 1, labels, 2)
 *             || cntk_train(model, &loss)
 *             || cntk_get(model, CNTK_OUTPUT, 0, scores, 2, NULL)
 *             || cntk_save(model, "learned.model");
 *         if (failed) fprintf(stderr, "%s\n", cntk_last_error());
 *         else printf("scores %g %g, loss %g\n", scores[0], scores[1], loss);
 *         cntk_free(model);
 *         return failed;
 *     }
 *
 * Buffers. Every buffer is the caller's, and is used only during the call that takes it. Values are flat and row-major:
 * one row of `size` numbers for each sample, or for each frame, with the sequences of a batch end to end. Counts and
 * capacities are in numbers, not bytes. Text is UTF-8 and ends with a zero.
 *
 * Errors. A call that fails returns a status other than CNTK_OK, leaves a message for cntk_last_error, and keeps the
 * parameters and the learner as they were. Only a step that finds no memory for its outputs may have learned already.
 * No call aborts.
 *
 * Threads. A handle serves one thread at a time. Handles share no parameters and no state.
 *
 * Memory. A handle grows to fit the largest batch so far. After that, no step allocates.
 */
#ifndef CNTK_MODEL_H
#define CNTK_MODEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cntk_model cntk_model;

typedef enum cntk_status {
    CNTK_OK = 0,
    CNTK_BAD_ARGUMENT = 1, /* a null pointer, a wrong size, an index out of range, or data that the model refuses */
    CNTK_BAD_ORDER = 2,    /* another call must come first */
    CNTK_BAD_FILE = 3,     /* it cannot be read or written, is damaged, or holds another model */
    CNTK_NO_MEMORY = 4,
    CNTK_UNSUPPORTED = 5   /* by this processor, or by a model that was made without a learner */
} cntk_status;

/* A tensor is known by its role, and by its index among those of that role. */
typedef enum cntk_role {
    CNTK_INPUT = 0,     /* the inputs that the outputs need, and then those that only training needs */
    CNTK_OUTPUT = 1,    /* as the last evaluate, train or forward left them */
    CNTK_PARAMETER = 2,
    CNTK_GRADIENT = 3,  /* of each parameter that learns, under its name: the sum over the last backward's batch */
    CNTK_CRITERION = 4  /* the loss and then any metrics, per sample of the last train or forward */
} cntk_role;

/* The pointers belong to the handle, and last until it is freed. */
typedef struct cntk_tensor {
    const char *name;
    const int64_t *shape; /* the `rank` dimensions of one row; -1 for one that depends on the data */
    int64_t size;         /* their product, or -1 */
    int32_t rank;
    int32_t dynamic_axes; /* 0: a single row. 1: a row for each sample. 2: a row for each frame of each sequence */
    int32_t is_sparse;    /* only inputs can be */
    int32_t is_double;
} cntk_tensor;

/* ---- Handles */

/* Makes a handle with the weights and the learner as they were exported. Only an exported model has this call. */
cntk_status cntk_create(cntk_model **model);

/* Does nothing with NULL. */
void cntk_free(cntk_model *model);

/* Why this thread's last failing call failed. The text lasts until its next one. */
const char *cntk_last_error(void);

/* The most threads that a step uses; at first, one for each core. Results do not depend on it. */
cntk_status cntk_set_threads(cntk_model *model, int32_t count);

/* ---- Describing */

cntk_status cntk_count(cntk_model *model, cntk_role role, int32_t *count);
cntk_status cntk_describe(cntk_model *model, cntk_role role, int32_t index, cntk_tensor *tensor);

/* Fails unless exactly one tensor of the role has this name. */
cntk_status cntk_find(cntk_model *model, cntk_role role, const char *name, int32_t *index);

/* ---- Data. The float and double calls convert to and from the model's own precision. */

/* Sets a dense input to any number of whole rows, or all of a parameter or gradient. It holds until it is set again. */
cntk_status cntk_set(cntk_model *model, cntk_role role, int32_t index, const float *values, int64_t count);
cntk_status cntk_set_double(cntk_model *model, cntk_role role, int32_t index, const double *values, int64_t count);

/* Sets a sparse input. `starts` has rows + 1 numbers, from 0 to `entries`. Row r has values[i] at columns[i], for each
 * i from starts[r] up to starts[r + 1]. The next step checks the indices. */
cntk_status cntk_set_sparse(cntk_model *model, int32_t input, const int32_t *starts, int64_t rows,
                            const int32_t *columns, const float *values, int64_t entries);

/* Cuts the rows of an input, and of all others on its sequence axis, into `count` sequences. This holds until it is set
 * again. At first, and after a count of 0, all rows are one sequence. */
cntk_status cntk_set_lengths(cntk_model *model, int32_t input, const int64_t *lengths, int64_t count);

/* Copies a tensor out, unless it is a sparse input. `*count` gets how many numbers it has, even if they do not fit;
 * `count` may be NULL. To ask only for the count, pass no `values` and a capacity of 0. */
cntk_status cntk_get(cntk_model *model, cntk_role role, int32_t index, float *values, int64_t capacity, int64_t *count);
cntk_status cntk_get_double(cntk_model *model, cntk_role role, int32_t index, double *values, int64_t capacity,
                            int64_t *count);

/* Likewise, the length of each sequence of an output. */
cntk_status cntk_get_lengths(cntk_model *model, int32_t output, int64_t *lengths, int64_t capacity, int64_t *count);

/* ---- Steps. `loss` gets the loss per sample, and may be NULL. */

/* Computes the outputs, with dropout off. It needs no labels. */
cntk_status cntk_evaluate(cntk_model *model);

/* Forward, backward and update, fused. The outputs and the loss are those from before the update. */
cntk_status cntk_train(cntk_model *model, double *loss);

/* The same step in three parts. Forward computes the outputs and the loss, and changes nothing else. Backward must
 * follow with the same inputs and parameters; it computes the gradients, and moves on dropout, batch statistics and
 * carried state. Update applies the gradients, which may have been changed with cntk_set. */
cntk_status cntk_forward(cntk_model *model, double *loss);
cntk_status cntk_backward(cntk_model *model);
cntk_status cntk_update(cntk_model *model);

/* In the learner's own unit: per minibatch or per sample. Further learners keep their proportion to the first. A rate
 * that is set holds until a schedule of the learner next changes it. */
cntk_status cntk_get_learning_rate(cntk_model *model, double *rate);
cntk_status cntk_set_learning_rate(cntk_model *model, double rate);

/* ---- Streams */

/* While `on` is not 0, sequence i of each step goes on from sequence i of the step before. Evaluation and training
 * each carry their own state. It is off at first, and either choice resets all sequences. */
cntk_status cntk_carry_state(cntk_model *model, int32_t on);

/* Makes one sequence start afresh at the next step, or with -1 all of them. Only then may their number change. */
cntk_status cntk_reset(cntk_model *model, int64_t sequence);

/* ---- Files */

/* Writes one CNTK model file, with the learner's state in a field that other readers skip. Whatever goes wrong, the
 * path holds the whole old file or the whole new one. */
cntk_status cntk_save(cntk_model *model, const char *path);

/* Takes the weights from a file that Reknit saved, in C or in Python, for a network of the same structure; and the
 * learner's state, if the file has one. It resets all sequences. */
cntk_status cntk_restore(cntk_model *model, const char *path);

#ifdef __cplusplus
}
#endif
#endif
