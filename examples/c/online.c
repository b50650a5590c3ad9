/* Learns from a stream one sample at a time, saves, loads the file into a new handle, and goes on. */
#include <stdio.h>
#include <stdlib.h>

#include "cntk_model.h"

enum { FEATURES = 64, CLASSES = 10, SAMPLES = 500 };

static void check(cntk_status status) {
    if (status == CNTK_OK) return;
    fprintf(stderr, "%s\n", cntk_last_error());
    exit(1);
}

/* Noise, in which every tenth feature hints at the class. */
static int next_sample(float *features, float *labels) {
    int label = rand() % CLASSES;
    for (int i = 0; i < FEATURES; i++) features[i] = 2.0f * rand() / RAND_MAX - 1 + (i % CLASSES == label);
    for (int i = 0; i < CLASSES; i++) labels[i] = i == label;
    return label;
}

/* Each prediction is made before its sample has been learned, so this accuracy is that on unseen data. */
static void learn(cntk_model *model, const char *title) {
    int32_t features_index, labels_index;
    check(cntk_find(model, CNTK_INPUT, "features", &features_index));
    check(cntk_find(model, CNTK_INPUT, "labels", &labels_index));
    double total = 0;
    int right = 0;
    for (int n = 0; n < SAMPLES; n++) {
        float features[FEATURES], labels[CLASSES], scores[CLASSES];
        double loss;
        int label = next_sample(features, labels), best = 0;
        check(cntk_set(model, CNTK_INPUT, features_index, features, FEATURES));
        check(cntk_set(model, CNTK_INPUT, labels_index, labels, CLASSES));
        check(cntk_train(model, &loss));
        check(cntk_get(model, CNTK_OUTPUT, 0, scores, CLASSES, NULL));
        for (int i = 1; i < CLASSES; i++) best = scores[i] > scores[best] ? i : best;
        right += best == label;
        total += loss;
    }
    printf("%s: loss %.4f, accuracy %.1f%%\n", title, total / SAMPLES, 100.0 * right / SAMPLES);
}

int main(void) {
    cntk_model *model;
    check(cntk_create(&model));
    learn(model, "from the start");
    learn(model, "further on");
    check(cntk_save(model, "online.model"));
    cntk_free(model);

    check(cntk_create(&model));
    check(cntk_restore(model, "online.model"));
    learn(model, "after reloading");
    cntk_free(model);
    return 0;
}
