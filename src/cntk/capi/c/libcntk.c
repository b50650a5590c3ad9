/* The shell, with the calls that make models. cffi includes this, and passes each `python_` call to `embedded.py`. */
#include <pthread.h>

#include "CNTKLibraryC.h"
#include "cntk.h"
#include "shell.c"

/* From `python.c`: null, or why Python could not start. */
const char *cntk_start_python(void);

static const char *problem;

static void start_once(void) {
    problem = cntk_start_python();
    if (!problem && cffi_start_python()) problem = "it cannot import Reknit, so run cntk build-c again";
}

static cntk_status start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_once);
    return problem ? fail(CNTK_UNSUPPORTED, "Python could not start: %s", problem) : CNTK_OK;
}

static void set_error(const char *message) { fail(CNTK_OK, "%s", message); }

/* cntk.h */

#include "python_calls.h"
#define PYTHON(call) (start() ? CNTK_UNSUPPORTED : python_##call)

cntk_status cntk_load(const char *path, const char *outputs, const char *loss, const char *learner, cntk_model **model) {
    NEED(model);
    *model = NULL;
    NEED(path);
    return PYTHON(load(path, outputs, loss, learner, model));
}

cntk_status cntk_build(const char *config, const char *outputs, const char *loss, const char *learner, cntk_model **model) {
    NEED(model);
    *model = NULL;
    NEED(config);
    return PYTHON(build(config, outputs, loss, learner, model));
}

cntk_status cntk_graph_create(cntk_graph **graph) {
    NEED(graph);
    *graph = NULL;
    return PYTHON(graph_create((void **)graph));
}

void cntk_graph_free(cntk_graph *graph) {
    if (graph) python_forget(graph);
}

cntk_status cntk_graph_add(cntk_graph *graph, const char *operation, const int32_t *operands, int32_t count, int32_t *node) {
    NEED(operation);
    if (count) NEED(operands);
    NEED(node);
    return PYTHON(graph_add(graph, operation, operands, count, node));
}

cntk_status cntk_graph_set(cntk_graph *graph, int32_t node, const float *values, int64_t count) {
    NEED(values);
    return PYTHON(graph_set(graph, node, values, count));
}

cntk_status cntk_graph_replace(cntk_graph *graph, int32_t placeholder, int32_t node) {
    return PYTHON(graph_replace(graph, placeholder, node));
}

cntk_status cntk_graph_compile(cntk_graph *graph, const int32_t *outputs, int32_t count, int32_t loss, const char *learner,
                               cntk_model **model) {
    NEED(model);
    *model = NULL;
    NEED(outputs);
    return PYTHON(graph_compile(graph, outputs, count, loss, learner, model));
}

/* CNTKLibraryC.h. As in CNTK, whatever goes wrong inside a call is an internal error. */

static CNTK_StatusCode status_code(int32_t value, const char *message) {
    CNTK_StatusCode code = {value, {0}};
    if (value) snprintf(code.description, sizeof code.description, "%s", message);
    return code;
}

#define LEGACY(call) status_code(PYTHON(call) ? CNTK_ERROR_INTERNAL_ERROR : CNTK_SUCCESS, last_error)
#define POINTER(x) if (!(x)) return status_code(CNTK_ERROR_NULL_POINTER, "'" #x "' is null")
#define HANDLE(x) if (!(x)) return status_code(CNTK_ERROR_INVALID_HANDLE, "the model's handle is null")

CNTK_StatusCode CNTK_DefaultDevice(CNTK_DeviceDescriptor *device) {
    POINTER(device);
    *device = (CNTK_DeviceDescriptor){CNTK_DeviceKind_CPU, 0};
    return status_code(CNTK_SUCCESS, "");
}

CNTK_StatusCode CNTK_AllDevices(CNTK_DeviceDescriptor **devices, uint32_t *size) {
    POINTER(devices);
    POINTER(size);
    if (!(*devices = malloc(sizeof **devices))) return status_code(CNTK_ERROR_INTERNAL_ERROR, "there is not enough memory");
    *size = 1;
    return CNTK_DefaultDevice(*devices);
}

CNTK_StatusCode CNTK_LoadModel(const char *path, const CNTK_DeviceDescriptor *device, CNTK_ModelHandle *model) {
    POINTER(model);
    *model = NULL;
    POINTER(path);
    if (device && device->kind != CNTK_DeviceKind_CPU) return status_code(CNTK_ERROR_INTERNAL_ERROR, "the only device is the CPU");
    return LEGACY(load_function(path, model));
}

CNTK_StatusCode CNTK_CloneModel(CNTK_ModelHandle model, CNTK_ParameterCloningMethod method, bool flattened,
                                CNTK_ModelHandle *cloned) {
    (void)flattened;
    HANDLE(model);
    POINTER(cloned);
    return LEGACY(clone_function(model, method, cloned));
}

void CNTK_ReleaseModel(CNTK_ModelHandle model) {
    if (model) python_forget(model);
}

static CNTK_StatusCode list_variables(CNTK_ModelHandle model, bool outputs, CNTK_Variable **variables, uint32_t *count) {
    HANDLE(model);
    POINTER(variables);
    POINTER(count);
    return LEGACY(list_variables(model, outputs, variables, count));
}

CNTK_StatusCode CNTK_GetModelArgumentsInfo(CNTK_ModelHandle model, CNTK_Variable **arguments, uint32_t *count) {
    return list_variables(model, false, arguments, count);
}

CNTK_StatusCode CNTK_GetModelOutputsInfo(CNTK_ModelHandle model, CNTK_Variable **outputs, uint32_t *count) {
    return list_variables(model, true, outputs, count);
}

CNTK_StatusCode CNTK_EvaluateSequence(CNTK_ModelHandle model, const CNTK_Variable *inputs, const CNTK_Value *values,
                                      const bool *resets, uint32_t input_count, const CNTK_Variable *outputs,
                                      uint32_t output_count, CNTK_Value **results) {
    HANDLE(model);
    if (input_count) {
        POINTER(inputs);
        POINTER(values);
        POINTER(resets);
    }
    POINTER(outputs);
    POINTER(results);
    return LEGACY(evaluate_sequence(model, inputs, values, resets, input_count, outputs, output_count, results));
}

void CNTK_ReleaseArray(void *array) { free(array); }

void CNTK_CleanShape(CNTK_Shape *shape) {
    if (!shape) return;
    free(shape->value);
    *shape = (CNTK_Shape){NULL, 0};
}

void CNTK_CleanVariable(CNTK_Variable *variable) {
    if (!variable) return;
    free(variable->name);
    variable->name = NULL;
    CNTK_CleanShape(&variable->shape);
}

void CNTK_CleanValue(CNTK_Value *value) {
    if (!value) return;
    free(value->data);
    value->data = NULL;
    CNTK_CleanShape(&value->shape);
}
