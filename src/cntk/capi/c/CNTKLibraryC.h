/* The evaluation calls of CNTK 2.7's C library, with its types and layout, so that a program built for it relinks.
 * New programs should use cntk.h. Shapes here list the fastest axis first: the reverse of Python's. Text is UTF-8. */
#ifndef CNTK_LIBRARY_C_H
#define CNTK_LIBRARY_C_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CNTK_SUCCESS 0
#define CNTK_ERROR_INVALID_HANDLE -1
#define CNTK_ERROR_NULL_POINTER -2
#define CNTK_ERROR_INTERNAL_ERROR -3
#define CNTK_ERROR_INVALID_INPUT -4
#define CNTK_INVALID_MODEL_HANDLE 0
#define CNTK_STATUSCODE_DescriptionSize 4096u

typedef void *CNTK_ModelHandle;
typedef struct CNTK_StatusCode { int32_t value; char description[CNTK_STATUSCODE_DescriptionSize]; } CNTK_StatusCode;
typedef enum CNTK_DeviceKind { CNTK_DeviceKind_CPU, CNTK_DeviceKind_GPU } CNTK_DeviceKind;
typedef struct CNTK_DeviceDescriptor { CNTK_DeviceKind kind; uint32_t id; } CNTK_DeviceDescriptor;
typedef struct CNTK_Shape { uint32_t *value; uint32_t size; } CNTK_Shape;
typedef struct CNTK_Variable { char *name; CNTK_Shape shape; } CNTK_Variable;
typedef struct CNTK_Value { CNTK_Shape shape; float *data; } CNTK_Value;
typedef enum CNTK_ParameterCloningMethod {
    CNTK_ModelParameterShare,
    CNTK_ModelParameterClone,
    CNTK_ModelParameterFreeze
} CNTK_ParameterCloningMethod;

/* The one device is the CPU. */
CNTK_StatusCode CNTK_AllDevices(CNTK_DeviceDescriptor **devices, uint32_t *size);
CNTK_StatusCode CNTK_DefaultDevice(CNTK_DeviceDescriptor *device);

/* `device` may be NULL. `flattened` is a hint, since blocks cost nothing at run time. */
CNTK_StatusCode CNTK_LoadModel(const char *path, const CNTK_DeviceDescriptor *device, CNTK_ModelHandle *model);
CNTK_StatusCode CNTK_CloneModel(CNTK_ModelHandle model, CNTK_ParameterCloningMethod method, bool flattened,
                                CNTK_ModelHandle *cloned);
void CNTK_ReleaseModel(CNTK_ModelHandle model);

CNTK_StatusCode CNTK_GetModelArgumentsInfo(CNTK_ModelHandle model, CNTK_Variable **arguments, uint32_t *count);
CNTK_StatusCode CNTK_GetModelOutputsInfo(CNTK_ModelHandle model, CNTK_Variable **outputs, uint32_t *count);

/* Evaluates one sequence, which continues the last one unless it is reset. Variables are known by name. If `*results`
 * is NULL, it gets a new array of values. Otherwise `results[i]` points to the caller's own value for output i. */
CNTK_StatusCode CNTK_EvaluateSequence(CNTK_ModelHandle model, const CNTK_Variable *inputs, const CNTK_Value *values,
                                      const bool *resets, uint32_t input_count, const CNTK_Variable *outputs,
                                      uint32_t output_count, CNTK_Value **results);

/* Clean each element of an array that a call above has made, and then release the array. */
void CNTK_CleanVariable(CNTK_Variable *variable);
void CNTK_CleanValue(CNTK_Value *value);
void CNTK_CleanShape(CNTK_Shape *shape);
void CNTK_ReleaseArray(void *array);

#ifdef __cplusplus
}
#endif
#endif
