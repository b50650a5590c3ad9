/* Makes models at run time. They then take all the calls of cntk_model.h, which go straight to native code.
 *
 * This program composes softmax(Wx + b), ready to learn:
 *
 *     #include <stdio.h>
 *     #include "cntk.h"
 *
 *     int main(void) {
 *         int32_t x, pair[2], loss;
 *         cntk_graph *graph = NULL;
 *         cntk_model *model = NULL;
 *         int failed = cntk_graph_create(&graph)
 *             || cntk_graph_add(graph, "input_variable(2, name='x')", NULL, 0, &x)
 *             || cntk_graph_add(graph, "Dense(3)", &x, 1, &pair[0])
 *             || cntk_graph_add(graph, "input_variable(3, name='labels')", NULL, 0, &pair[1])
 *             || cntk_graph_add(graph, "cross_entropy_with_softmax", pair, 2, &loss)
 *             || cntk_graph_compile(graph, &pair[0], 1, loss, "sgd(lr=0.1)", &model);
 *         puts(failed ? cntk_last_error() : "ready");
 *         cntk_free(model);
 *         cntk_graph_free(graph);
 *         return failed;
 *     }
 *
 * Operations, layers, losses and learners are named and given their settings as in CNTK's Python API, less the
 * operands or the parameters. Settings are literals, lists, names such as `relu`, and calls such as `glorot_uniform()`.
 *
 * The first call starts the Python that built this library, inside this process.
 */
#ifndef CNTK_H
#define CNTK_H

#include "cntk_model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Loads a model file. Each of the next three texts may be NULL:
 *   outputs  names of nodes, separated by commas; or else the model's own outputs
 *   loss     the name of a node, or a loss such as "squared_error", which gets a new input named "labels";
 *            or else the model's own criterion
 *   learner  such as "adam(lr=0.001, momentum=0.9)"; or else the model only evaluates */
cntk_status cntk_load(const char *path, const char *outputs, const char *loss, const char *learner, cntk_model **model);

/* Likewise from the text of a config file, which has a BrainScriptNetworkBuilder, an NDLNetworkBuilder or a
 * SimpleNetworkBuilder. Without `learner`, the model learns as any SGD block there says. */
cntk_status cntk_build(const char *config, const char *outputs, const char *loss, const char *learner, cntk_model **model);

/* A graph under construction. Its nodes are numbers, which last as long as it does. */
typedef struct cntk_graph cntk_graph;

cntk_status cntk_graph_create(cntk_graph **graph);
void cntk_graph_free(cntk_graph *graph);

/* Applies an operation or a new layer to `count` nodes: "times", "reduce_sum(axis=0)", "sequence.past_value",
 * "Recurrence(LSTM(32))"; or with none, "input_variable(10)" or "parameter((10, 2), init=glorot_uniform())". */
cntk_status cntk_graph_add(cntk_graph *graph, const char *operation, const int32_t *operands, int32_t count, int32_t *node);

/* Gives a parameter or a constant all of its values. */
cntk_status cntk_graph_set(cntk_graph *graph, int32_t node, const float *values, int64_t count);

/* Puts a node in place of a "placeholder". If the node is computed from it, this closes a recurrence. */
cntk_status cntk_graph_replace(cntk_graph *graph, int32_t placeholder, int32_t node);

/* Makes a model of `count` outputs, with its own copy of the weights. To only evaluate, pass a loss of -1 and NULL. */
cntk_status cntk_graph_compile(cntk_graph *graph, const int32_t *outputs, int32_t count, int32_t loss, const char *learner,
                               cntk_model **model);

#ifdef __cplusplus
}
#endif
#endif
