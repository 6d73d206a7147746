/* Calls a function that the application gave to the session. */
#include "core/operation.h"

typedef struct {
  wb_custom_record record;
  const wb_custom_operator *given;
} custom;

static wb_status prepare(void *state, wb_plan *plan) {
  custom *c = state;
  for (size_t i = 0; i < plan->machine->custom_operator_count; i++) {
    c->given = &plan->machine->custom_operators[i];
    if (!c->given->name || !c->given->function || strcmp(c->given->name, c->record.name)) continue;
    plan->units = 1;
    plan->kernel = c->record.name;
    return WB_OK;
  }
  return wb_fail(WB_ERROR_ARGUMENT, "the session's custom_operators have no function named '%s'", c->record.name);
}

typedef struct {
  wb_tensor_info infos[WB_MAX_LIST];
  const wb_tensor_info *at[WB_MAX_LIST];
} arguments;

static void describe(const wb_tensors *tensors, arguments *list) {
  for (int i = 0; i < tensors->count; i++) {
    list->infos[i] = (wb_tensor_info){.name = "", .data = tensors->at[i]->data, .type = tensors->at[i]->type};
    wb_describe_shape(tensors->at[i], &list->infos[i]);
    list->at[i] = &list->infos[i];
  }
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const custom *c = state;
  const wb_custom_record *r = &c->record;
  arguments inputs, outputs;
  (void)begin, (void)end, (void)scratch;
  describe(&r->inputs, &inputs);
  describe(&r->outputs, &outputs);
  const int result =
      c->given->function(c->given->user, r->options, inputs.at, r->inputs.count, outputs.at, r->outputs.count);
  return result ? wb_fail(WB_ERROR_DATA, "the function '%s' returned %d", r->name, result) : WB_OK;
}

const wb_operation wb_custom_operation = {sizeof(custom), prepare, run};
