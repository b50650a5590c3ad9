/* Runs a model's programs: fills in a frame, calls generated code, and keeps what it returns. */
#include <math.h>

#include "shell.h"

static const program_plan *program_at(cntk_model *model, int which) {
    return ITEMS(model, program_plan, model->programs) + which;
}

static cntk_status require_learner(cntk_model *model) {
    NEED(model);
    if (model->programs.count == PROGRAMS) return CNTK_OK;
    return fail(CNTK_UNSUPPORTED, "the model was made without a learner, and can only evaluate");
}

static int64_t rows_of(cntk_model *model, const tensor_plan *x) {
    const array *values = model->arrays + x->array;
    return x->is_sparse ? values[STARTS].count - 1 : values->count / x->size;
}

/* Finds the batch size, on which all inputs must agree. Generated code checks this too, but cannot name the input. */
static cntk_status measure_batch(cntk_model *model, const program_plan *program) {
    const tensor_plan *first = NULL;
    int64_t *batch = &model->arrays[BATCH].count;
    EACH(model, int64_t, index, program->inputs) {
        const tensor_plan *x = tensor_at(model, CNTK_INPUT, *index);
        if (!model->arrays[x->array].given) return fail(CNTK_BAD_ORDER, "the input '%s' has not been set", name_of(model, x));
        if (x->lengths == NONE || model->arrays[x->lengths].given) continue;
        TRY(resize(model, model->arrays + x->lengths, 1));
        *(int64_t *)model->arrays[x->lengths].data = rows_of(model, x);
    }
    EACH(model, int64_t, index, program->inputs) {
        const tensor_plan *x = tensor_at(model, CNTK_INPUT, *index);
        if (!x->dynamic_axes) continue;
        int64_t rows = rows_of(model, x), members = rows;
        if (x->lengths != NONE) {
            const array *lengths = model->arrays + x->lengths;
            int64_t frames = 0;
            for (members = 0; members < lengths->count; members++) frames += ((const int64_t *)lengths->data)[members];
            if (frames != rows)
                return fail(CNTK_BAD_ARGUMENT, "the input '%s' has %lld rows, but the sequences on its axis have %lld",
                            name_of(model, x), (long long)rows, (long long)frames);
        }
        if (first && members != *batch)
            return fail(CNTK_BAD_ARGUMENT, "the input '%s' has a batch of %lld, but the input '%s' one of %lld",
                        name_of(model, x), (long long)members, name_of(model, first), (long long)*batch);
        first = x;
        *batch = members;
    }
    return CNTK_OK;
}

/* The flags that say which sequences go on are floats of the state's width, of which only 0 has no bit set. */
static bool any_goes_on(const array *flags) {
    for (int64_t i = 0; i < flags->count * flags->width; i++)
        if (flags->data[i]) return true;
    return false;
}

static cntk_status fit_stream(cntk_model *model, const program_plan *program) {
    array *frames = model->arrays + program->stream, *flags = frames + GOING_ON;
    int64_t batch = model->arrays[BATCH].count;
    if (flags->count != batch && any_goes_on(flags))
        return fail(CNTK_BAD_ARGUMENT, "%lld sequences cannot continue the %lld of the step before: call cntk_reset first",
                    (long long)batch, (long long)flags->count);
    TRY(resize(model, frames, batch * program->state_size));
    TRY(reserve(model, frames + NEXT_FRAMES, frames->count));
    return resize(model, flags, batch);
}

static void advance_stream(array *frames) {
    array used = *frames, *flags = frames + GOING_ON;
    *frames = frames[NEXT_FRAMES];
    frames[NEXT_FRAMES] = used;
    for (int64_t i = 0; i < flags->count; i++) convert(flags->data + i * flags->width, flags->width, &(double){1}, sizeof(double), 1);
}

static cntk_status explain(cntk_model *model, const program_plan *program, int64_t status) {
    if (status == model->plan->stopped) return CNTK_BAD_ARGUMENT; /* by a hook, which has left its own message */
    const char *message = ITEMS(model, char, ITEMS(model, span, program->messages)[status]);
    return fail(status == model->plan->no_memory ? CNTK_NO_MEMORY : CNTK_BAD_ARGUMENT, "%s", message);
}

static cntk_status run(cntk_model *model, int which) {
    const program_plan *program = program_at(model, which);
    int64_t *frame = model->frames[which];
    TRY(measure_batch(model, program));
    if (program->stream != NONE) TRY(fit_stream(model, program));
    EACH(model, binding, x, program->arguments) {
        frame[x->word] = (int64_t)(intptr_t)model->arrays[x->array].data;
        frame[x->word + 1] = model->arrays[x->array].count;
    }
    frame[model->plan->threads_word] = model->threads;
    int64_t status = model->code[which].run(frame);
    if (status) return explain(model, program, status);

    EACH(model, binding, x, program->results) model->arrays[x->array].given = false;
    EACH(model, binding, x, program->results) {
        int64_t count = 1;
        for (int64_t axis = 1; axis <= x->rank; axis++) count *= frame[x->word + axis];
        TRY(resize(model, model->arrays + x->array, count));
        frame[x->word] = (int64_t)(intptr_t)model->arrays[x->array].data;
    }
    model->code[which].fetch(frame);
    EACH(model, binding, x, program->results) model->arrays[x->array].given = true;
    if (model->carries && program->stream != NONE && which != FORWARD) advance_stream(model->arrays + program->stream);
    return CNTK_OK;
}

static cntk_status run_for_loss(cntk_model *model, int which, double *loss) {
    TRY(require_learner(model));
    TRY(run(model, which));
    model->has_forward = which == FORWARD;
    if (loss) *loss = *(double *)model->arrays[tensor_at(model, CNTK_CRITERION, 0)->array].data;
    return CNTK_OK;
}

cntk_status cntk_evaluate(cntk_model *model) {
    NEED(model);
    return run(model, EVALUATE);
}

cntk_status cntk_train(cntk_model *model, double *loss) { return run_for_loss(model, TRAIN, loss); }

cntk_status cntk_forward(cntk_model *model, double *loss) { return run_for_loss(model, FORWARD, loss); }

cntk_status cntk_backward(cntk_model *model) {
    TRY(require_learner(model));
    if (!model->has_forward) return fail(CNTK_BAD_ORDER, "cntk_backward must follow cntk_forward, with nothing set between");
    TRY(run(model, BACKWARD));
    model->has_forward = false;
    model->has_gradients = true;
    return CNTK_OK;
}

cntk_status cntk_update(cntk_model *model) {
    TRY(require_learner(model));
    if (!model->has_gradients) return fail(CNTK_BAD_ORDER, "each cntk_update needs a cntk_backward before it");
    TRY(run(model, UPDATE));
    model->has_forward = model->has_gradients = false;
    return CNTK_OK;
}

static cntk_status require_rate(cntk_model *model) {
    TRY(require_learner(model));
    return model->plan->rates.count ? CNTK_OK : fail(CNTK_UNSUPPORTED, "the model's learner has no learning rate");
}

cntk_status cntk_get_learning_rate(cntk_model *model, double *rate) {
    TRY(require_rate(model));
    NEED(rate);
    *rate = *(double *)model->arrays[ITEMS(model, rate_plan, model->plan->rates)->array].data;
    return CNTK_OK;
}

cntk_status cntk_set_learning_rate(cntk_model *model, double rate) {
    TRY(require_rate(model));
    if (!isfinite(rate) || rate < 0) return fail(CNTK_BAD_ARGUMENT, "the learning rate must be finite and not negative");
    EACH(model, rate_plan, x, model->plan->rates) {
        *(double *)model->arrays[x->array].data = rate * x->share;
        mark_written(model->arrays + x->array);
    }
    return CNTK_OK;
}

cntk_status cntk_reset(cntk_model *model, int64_t sequence) {
    NEED(model);
    int64_t most = 0;
    EACH(model, program_plan, program, model->programs) {
        if (program->stream == NONE) continue;
        array *flags = model->arrays + program->stream + GOING_ON;
        if (sequence == -1 && flags->count) memset(flags->data, 0, (size_t)(flags->count * flags->width));
        if (sequence >= 0 && sequence < flags->count) memset(flags->data + sequence * flags->width, 0, (size_t)flags->width);
        most = flags->count > most ? flags->count : most;
    }
    if (sequence < -1 || (most && sequence >= most))
        return fail(CNTK_BAD_ARGUMENT, "there is no sequence %lld: the last step had %lld", (long long)sequence, (long long)most);
    model->has_forward = false;
    return CNTK_OK;
}

cntk_status cntk_carry_state(cntk_model *model, int32_t on) {
    NEED(model);
    if (on && model->plan->cannot_carry.count) return fail(CNTK_UNSUPPORTED, "%s", ITEMS(model, char, model->plan->cannot_carry));
    model->carries = on != 0;
    return cntk_reset(model, -1);
}
