/* Describes a model's tensors, and copies them in and out. */
#include "shell.h"

#define MOST_NUMBERS ((int64_t)1 << 40)

static const char *const role_names[ROLES] = {"input", "output", "parameter", "gradient", "criterion"};

/* Makes room for `count` numbers. If the array has to grow, it becomes zeros. */
static cntk_status reserve(cntk_model *model, array *x, int64_t count) {
    if (count < 0 || count > MOST_NUMBERS) return fail(CNTK_BAD_ARGUMENT, "the count %lld is out of range", (long long)count);
    if (x->block && count <= x->capacity) return CNTK_OK;
    int64_t capacity = x->block ? count + count / 4 : count, alignment = model->plan->alignment;
    char *block = calloc((size_t)(capacity * x->width + 2 * alignment + model->plan->slack), 1);
    if (!block) return no_memory();
    free(x->block);
    x->block = block;
    x->data = block + 2 * alignment - (uintptr_t)block % (uintptr_t)alignment;
    x->capacity = capacity;
    return CNTK_OK;
}

static cntk_status resize(cntk_model *model, array *x, int64_t count) {
    TRY(reserve(model, x, count));
    x->count = count;
    return CNTK_OK;
}

/* Widths that differ are those of float and double. */
static void convert(void *to, int64_t to_width, const void *from, int64_t from_width, int64_t count) {
    if (to_width > from_width) {
        for (int64_t i = 0; i < count; i++) ((double *)to)[i] = ((const float *)from)[i];
    } else if (to_width < from_width) {
        for (int64_t i = 0; i < count; i++) ((float *)to)[i] = (float)((const double *)from)[i];
    } else if (count) {
        memcpy(to, from, (size_t)(count * to_width));
    }
}

static cntk_status copy_in(cntk_model *model, array *x, const void *values, int64_t width, int64_t count) {
    if (count) NEED(values);
    TRY(resize(model, x, count));
    convert(x->data, x->width, values, width, count);
    mark_written(x);
    x->given = true;
    model->has_forward = false;
    return CNTK_OK;
}

static const char *name_of(cntk_model *model, const tensor_plan *tensor) { return ITEMS(model, char, tensor->name); }

static span tensors_of(cntk_model *model, cntk_role role) { return ITEMS(model, span, model->plan->tensors)[role]; }

static const tensor_plan *tensor_at(cntk_model *model, cntk_role role, int64_t index) {
    return ITEMS(model, tensor_plan, tensors_of(model, role)) + index;
}

cntk_status cntk_count(cntk_model *model, cntk_role role, int32_t *count) {
    NEED(model);
    NEED(count);
    if ((unsigned)role >= ROLES) return fail(CNTK_BAD_ARGUMENT, "there is no role %d", (int)role);
    *count = (int32_t)tensors_of(model, role).count;
    return CNTK_OK;
}

static cntk_status look_up(cntk_model *model, cntk_role role, int32_t index, const tensor_plan **tensor) {
    int32_t count = 0;
    TRY(cntk_count(model, role, &count));
    *tensor = tensor_at(model, role, index < 0 || index >= count ? 0 : index);
    if (index >= 0 && index < count) return CNTK_OK;
    return fail(CNTK_BAD_ARGUMENT, "there is no %s %d: the model has %d", role_names[role], (int)index, (int)count);
}

cntk_status cntk_describe(cntk_model *model, cntk_role role, int32_t index, cntk_tensor *tensor) {
    const tensor_plan *x;
    TRY(look_up(model, role, index, &x));
    NEED(tensor);
    *tensor = (cntk_tensor){
        .name = name_of(model, x),
        .shape = ITEMS(model, int64_t, x->shape),
        .size = x->size,
        .rank = (int32_t)x->shape.count,
        .dynamic_axes = (int32_t)x->dynamic_axes,
        .is_sparse = (int32_t)x->is_sparse,
        .is_double = model->arrays[x->array].width == sizeof(double),
    };
    return CNTK_OK;
}

cntk_status cntk_find(cntk_model *model, cntk_role role, const char *name, int32_t *index) {
    int32_t count = 0, matches = 0, found = 0;
    TRY(cntk_count(model, role, &count));
    NEED(name);
    NEED(index);
    for (int32_t i = 0; i < count; i++) {
        if (strcmp(name, name_of(model, tensor_at(model, role, i)))) continue;
        matches++;
        found = i;
    }
    if (matches != 1)
        return fail(CNTK_BAD_ARGUMENT, "%s %s is named '%s'", matches ? "more than one" : "no", role_names[role], name);
    *index = found;
    return CNTK_OK;
}

/* Such as "the input 'x' is sparse". */
static cntk_status refuse(cntk_model *model, cntk_role role, const tensor_plan *x, const char *reason) {
    return fail(CNTK_BAD_ARGUMENT, "the %s '%s' %s", role_names[role], name_of(model, x), reason);
}

static cntk_status set(cntk_model *model, cntk_role role, int32_t index, const void *values, int64_t width, int64_t count) {
    const tensor_plan *x;
    TRY(look_up(model, role, index, &x));
    if (role == CNTK_OUTPUT || role == CNTK_CRITERION) return refuse(model, role, x, "cannot be set");
    if (x->is_sparse) return refuse(model, role, x, "is sparse: use cntk_set_sparse");
    if (x->dynamic_axes ? count % x->size : count != x->size)
        return fail(CNTK_BAD_ARGUMENT, "the %s '%s' takes %s%lld numbers, but got %lld", role_names[role], name_of(model, x),
                    x->dynamic_axes ? "whole rows of " : "", (long long)x->size, (long long)count);
    return copy_in(model, model->arrays + x->array, values, width, count);
}

cntk_status cntk_set(cntk_model *model, cntk_role role, int32_t index, const float *values, int64_t count) {
    return set(model, role, index, values, sizeof *values, count);
}

cntk_status cntk_set_double(cntk_model *model, cntk_role role, int32_t index, const double *values, int64_t count) {
    return set(model, role, index, values, sizeof *values, count);
}

cntk_status cntk_set_sparse(cntk_model *model, int32_t input, const int32_t *starts, int64_t rows,
                            const int32_t *columns, const float *values, int64_t entries) {
    const tensor_plan *x;
    TRY(look_up(model, CNTK_INPUT, input, &x));
    if (!x->is_sparse) return refuse(model, CNTK_INPUT, x, "is dense: use cntk_set");
    NEED(starts);
    if (rows < 0 || rows >= INT32_MAX || (!x->dynamic_axes && rows != 1))
        return refuse(model, CNTK_INPUT, x, "cannot have this many rows");
    if (starts[rows] != entries) return refuse(model, CNTK_INPUT, x, "has row starts that do not end at its number of entries");
    array *parts = model->arrays + x->array;
    parts->given = false; /* until all three parts are in */
    TRY(copy_in(model, parts + STARTS, starts, sizeof *starts, rows + 1));
    if (entries) NEED(columns);
    TRY(copy_in(model, parts + COLUMNS, columns, sizeof *columns, entries));
    return copy_in(model, parts, values, sizeof *values, entries);
}

cntk_status cntk_set_lengths(cntk_model *model, int32_t input, const int64_t *lengths, int64_t count) {
    const tensor_plan *x;
    TRY(look_up(model, CNTK_INPUT, input, &x));
    if (x->lengths == NONE) return refuse(model, CNTK_INPUT, x, "has no sequence axis");
    if (count) NEED(lengths);
    if (count > INT32_MAX) return refuse(model, CNTK_INPUT, x, "cannot have this many sequences");
    for (int64_t i = 0; i < count; i++)
        if (lengths[i] < 0 || lengths[i] > INT32_MAX) return refuse(model, CNTK_INPUT, x, "has a length that is out of range");
    TRY(copy_in(model, model->arrays + x->lengths, lengths, sizeof *lengths, count));
    model->arrays[x->lengths].given = count > 0;
    return CNTK_OK;
}

static cntk_status copy_out(cntk_model *model, cntk_role role, const tensor_plan *x, int64_t number, void *values,
                            int64_t width, int64_t capacity, int64_t *count) {
    const array *from = model->arrays + number;
    if (!from->given) return fail(CNTK_BAD_ORDER, "the %s '%s' has no value yet", role_names[role], name_of(model, x));
    if (count) *count = from->count;
    if (count && !values && !capacity) return CNTK_OK;
    NEED(values);
    if (capacity < from->count)
        return fail(CNTK_BAD_ARGUMENT, "the %s '%s' has %lld numbers, but the buffer holds %lld", role_names[role],
                    name_of(model, x), (long long)from->count, (long long)capacity);
    convert(values, width, from->data, from->width, from->count);
    return CNTK_OK;
}

static cntk_status get(cntk_model *model, cntk_role role, int32_t index, void *values, int64_t width, int64_t capacity,
                       int64_t *count) {
    const tensor_plan *x;
    TRY(look_up(model, role, index, &x));
    if (x->is_sparse) return refuse(model, role, x, "is sparse, and cannot be read back");
    return copy_out(model, role, x, x->array, values, width, capacity, count);
}

cntk_status cntk_get(cntk_model *model, cntk_role role, int32_t index, float *values, int64_t capacity, int64_t *count) {
    return get(model, role, index, values, sizeof *values, capacity, count);
}

cntk_status cntk_get_double(cntk_model *model, cntk_role role, int32_t index, double *values, int64_t capacity,
                            int64_t *count) {
    return get(model, role, index, values, sizeof *values, capacity, count);
}

cntk_status cntk_get_lengths(cntk_model *model, int32_t output, int64_t *lengths, int64_t capacity, int64_t *count) {
    const tensor_plan *x;
    TRY(look_up(model, CNTK_OUTPUT, output, &x));
    if (x->lengths == NONE) return refuse(model, CNTK_OUTPUT, x, "has no sequence axis");
    return copy_out(model, CNTK_OUTPUT, x, x->lengths, lengths, sizeof *lengths, capacity, count);
}
