/* The steps that from_c.py times. Each copies its data in and its prediction out, as a program would. */
#include "cntk_model.h"

/* Goes `rounds` times through `samples` rows. It learns if there are labels, and otherwise evaluates. */
int run_steps(cntk_model *model, int rounds, int samples, const float *features, int inputs, const float *labels,
              float *predictions, int outputs) {
    for (int step = 0; step < rounds * samples; step++) {
        int row = step % samples;
        double loss;
        int failed = cntk_set(model, CNTK_INPUT, 0, features + row * inputs, inputs)
            || (labels && cntk_set(model, CNTK_INPUT, 1, labels + row * outputs, outputs))
            || (labels ? cntk_train(model, &loss) : cntk_evaluate(model))
            || cntk_get(model, CNTK_OUTPUT, 0, predictions + row * outputs, outputs, NULL);
        if (failed) return failed;
    }
    return 0;
}
