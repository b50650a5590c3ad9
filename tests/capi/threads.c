/* Threads make their first calls at once, while Python starts, and then each trains a model of its own. */
#include <pthread.h>
#include <stdio.h>

#include "cntk.h"

enum { THREADS = 3 };

static void *learn(void *loss) {
    cntk_model *model;
    int failed = cntk_load("line.model", NULL, "squared_error", "sgd(0.25)", &model)
        || cntk_set(model, CNTK_INPUT, 0, &(float){1}, 1) || cntk_set(model, CNTK_INPUT, 1, &(float){4}, 1)
        || cntk_train(model, loss) || cntk_train(model, loss);
    if (failed) puts(cntk_last_error());
    cntk_free(model);
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    double losses[THREADS] = {0};
    for (int i = 0; i < THREADS; i++) pthread_create(threads + i, NULL, learn, losses + i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) printf("%g\n", losses[i]);
    return 0;
}
