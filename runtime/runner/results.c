/* Prints what a run found. */
#include <string.h>

#include "runner.h"

void print_results(const wb_session *session) {
  const wb_tensor_info *output;
  for (int i = 0; (output = wb_output(session, i)); i++) {
    printf("output %d, ", i);
    print_text(output->name, strlen(output->name));
    printf(": %s [", type_name(output->type));
    for (int axis = 0; axis < output->rank; axis++) printf(axis ? ", %d" : "%d", (int)output->shape[axis]);
    puts("]");
  }
}
