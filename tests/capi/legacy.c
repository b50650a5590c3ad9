/* legacy MODEL: uses all twelve calls of CNTKLibraryC.h. It also compiles as C++, against CNTK's own header. */
#include <stdio.h>
#include <stdlib.h>

#include "CNTKLibraryC.h"

static void check(CNTK_StatusCode code) {
    if (code.value != CNTK_SUCCESS) exit(printf("%s\n", code.description) > 0);
}

static size_t print_shape(CNTK_Shape shape) {
    size_t size = 1;
    for (uint32_t i = 0; i < shape.size; size *= shape.value[i++]) printf(" %u", shape.value[i]);
    return size;
}

static void print_value(const CNTK_Value *value) {
    printf("shape");
    size_t size = print_shape(value->shape);
    printf(":");
    for (size_t i = 0; i < size; i++) printf(" %g", value->data[i]);
    printf("\n");
}

static void list(CNTK_Variable *variables, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        printf("%s", variables[i].name);
        print_shape(variables[i].shape);
        printf("\n");
    }
}

int main(int count, char **arguments) {
    CNTK_DeviceDescriptor device, *devices;
    CNTK_ModelHandle loaded, model;
    CNTK_Variable *inputs, *outputs;
    uint32_t device_count, input_count, output_count;
    if (count != 2) return 2;
    check(CNTK_AllDevices(&devices, &device_count));
    check(CNTK_DefaultDevice(&device));
    printf("%u device of kind %d\n", device_count, (int)devices[0].kind);
    printf("errors %d %d\n", CNTK_LoadModel(NULL, &device, &loaded).value, CNTK_LoadModel("absent", &device, &loaded).value);
    check(CNTK_LoadModel(arguments[1], &device, &loaded));
    check(CNTK_CloneModel(loaded, CNTK_ModelParameterShare, true, &model));
    CNTK_ReleaseModel(loaded);
    check(CNTK_GetModelArgumentsInfo(model, &inputs, &input_count));
    check(CNTK_GetModelOutputsInfo(model, &outputs, &output_count));
    list(inputs, input_count);
    list(outputs, output_count);

    float frames[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
    uint32_t dimensions[3] = {3, 2, 2};
    CNTK_Value value = {{dimensions, 3}, frames}, *results = NULL;
    bool reset = true;
    check(CNTK_EvaluateSequence(model, inputs, &value, &reset, 1, outputs, 2, &results));
    CNTK_Value *own[2] = {results, results + 1};
    for (int step = 0; step < 3; step++) {
        reset = step == 2;
        if (step) check(CNTK_EvaluateSequence(model, inputs, &value, &reset, 1, outputs, 2, own));
        print_value(own[0]);
        print_value(own[1]);
    }
    printf("unknown input %d\n", CNTK_EvaluateSequence(model, outputs, &value, &reset, 1, outputs, 2, own).value);

    CNTK_CleanValue(results);
    CNTK_CleanShape(&results[1].shape);
    CNTK_CleanVariable(inputs);
    CNTK_ReleaseArray(results);
    CNTK_ReleaseArray(inputs);
    CNTK_ReleaseArray(devices);
    CNTK_ReleaseModel(model);
    return 0;
}
