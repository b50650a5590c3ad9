#include <stdio.h>

#include "double_model.h"
#include "triple_model.h"

int main(void) {
    double_model *a = NULL;
    triple_model *b = NULL;
    float x = 5, twice, thrice;
    if (double_create(&a) || double_set(a, DOUBLE_INPUT, 0, &x, 1) || double_evaluate(a)) return 1;
    if (triple_create(&b) || triple_set(b, TRIPLE_INPUT, 0, &x, 1) || triple_evaluate(b)) return 1;
    if (double_get(a, DOUBLE_OUTPUT, 0, &twice, 1, NULL) || triple_get(b, TRIPLE_OUTPUT, 0, &thrice, 1, NULL)) return 1;
    printf("%g %g\n", twice, thrice);
    double_free(a);
    triple_free(b);
    return 0;
}
