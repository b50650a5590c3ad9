/* Composes softmax(Wx + b), trains it on six points, classifies them, and saves it. */
#include <stdio.h>
#include <stdlib.h>

#include "cntk.h"

enum { POINTS = 6 };
static const float points[POINTS * 2] = {5, 2, 3, 1, 7, 3, 0, 2, 1, 3, 2, 5};
static const float labels[POINTS * 2] = {1, 0, 1, 0, 1, 0, 0, 1, 0, 1, 0, 1};

static void check(cntk_status status) {
    if (status == CNTK_OK) return;
    fprintf(stderr, "%s\n", cntk_last_error());
    exit(1);
}

static int32_t add(cntk_graph *graph, const char *operation, int32_t count, const int32_t *operands) {
    int32_t node;
    check(cntk_graph_add(graph, operation, operands, count, &node));
    return node;
}

static cntk_model *compose(void) {
    cntk_graph *graph;
    check(cntk_graph_create(&graph));
    int32_t x = add(graph, "input_variable(2, name='x')", 0, NULL);
    int32_t y = add(graph, "input_variable(2, name='y')", 0, NULL);
    int32_t w = add(graph, "parameter((2, 2), init=glorot_uniform(), name='W')", 0, NULL);
    int32_t b = add(graph, "parameter(2, name='b')", 0, NULL);
    int32_t product = add(graph, "times", 2, (int32_t[]){x, w});
    int32_t scores = add(graph, "plus", 2, (int32_t[]){product, b});
    int32_t probabilities = add(graph, "softmax(name='p')", 1, &scores);
    int32_t loss = add(graph, "cross_entropy_with_softmax", 2, (int32_t[]){scores, y});

    const char *learner = "momentum_sgd(lr=0.1, momentum=0.9, l2_regularization_weight=1e-3,"
                          " gradient_clipping_threshold_per_sample=10)";
    cntk_model *model;
    check(cntk_graph_compile(graph, &probabilities, 1, loss, learner, &model));
    cntk_graph_free(graph);
    return model;
}

int main(void) {
    cntk_model *model = compose();
    double loss;
    check(cntk_set(model, CNTK_INPUT, 0, points, POINTS * 2));
    check(cntk_set(model, CNTK_INPUT, 1, labels, POINTS * 2));
    for (int step = 0; step < 200; step++) check(cntk_train(model, &loss));

    float p[POINTS * 2];
    int right = 0;
    check(cntk_evaluate(model));
    check(cntk_get(model, CNTK_OUTPUT, 0, p, POINTS * 2, NULL));
    for (int i = 0; i < POINTS * 2; i += 2) {
        int chosen = p[i + 1] > p[i];
        printf("(%g, %g) is of class %d, with probability %.3f\n", points[i], points[i + 1], chosen, p[i + chosen]);
        right += labels[i + chosen] == 1;
    }
    printf("loss %.4f, %d of %d right\n", loss, right, POINTS);
    check(cntk_save(model, "softmax.model"));
    cntk_free(model);
    return right != POINTS;
}
