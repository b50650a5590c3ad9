/* What Python does for `libcntk.c`. Each gives a status. cffi reads this file too, so it has no directives. */
static int python_forget(void *handle);

static int python_load(const char *path, const char *outputs, const char *loss, const char *learner, cntk_model **model);
static int python_build(const char *config, const char *outputs, const char *loss, const char *learner, cntk_model **model);
static int python_graph_create(void **graph);
static int python_graph_add(void *graph, const char *operation, const int32_t *operands, int32_t count, int32_t *node);
static int python_graph_set(void *graph, int32_t node, const float *values, int64_t count);
static int python_graph_replace(void *graph, int32_t placeholder, int32_t node);
static int python_graph_compile(void *graph, const int32_t *outputs, int32_t count, int32_t loss, const char *learner,
                                cntk_model **model);

static int python_load_function(const char *path, void **function);
static int python_clone_function(void *function, int method, void **cloned);
static int python_list_variables(void *function, bool outputs, CNTK_Variable **variables, uint32_t *count);
static int python_evaluate_sequence(void *function, const CNTK_Variable *inputs, const CNTK_Value *values,
                                    const bool *resets, uint32_t input_count, const CNTK_Variable *outputs,
                                    uint32_t output_count, CNTK_Value **results);
