/* Turns a record's words into its struct, by the schema's table of fields. */
#include "core/session.h"

/* Past the end of a record everything is 0, so that a file from before a field existed still reads. */
static int32_t take_word(wb_words *words) {
  if (!words->count) return 0;
  words->count--;
  return *words->at++;
}

static wb_status take_words(wb_words *words, wb_words *taken) {
  taken->count = take_word(words);
  taken->at = words->at;
  WB_REQUIRE(taken->count >= 0 && taken->count <= words->count);
  words->count -= taken->count;
  words->at += taken->count;
  return WB_OK;
}

static wb_status check_dim(const wb_decoder *decoder, wb_dim dim) {
  WB_REQUIRE(!(dim & 1) || (dim > 0 && dim / 2 < decoder->network->dims.count));
  return WB_OK;
}

static wb_status decode_size(wb_decoder *decoder, const wb_field *field, wb_dim dim, int32_t *size) {
  WB_TRY(check_dim(decoder, dim));
  if (!decoder->session) return WB_OK;
  int64_t value = wb_dim_value(decoder->session, dim);
  decoder->roots |= wb_roots(decoder->session, dim);
  if (value < field->low || value > field->high)
    return wb_fail(WB_ERROR_SHAPE, "%lld is out of range", (long long)value);
  *size = (int32_t)value;
  return WB_OK;
}

static wb_status decode_tensor(wb_decoder *decoder, const wb_field *field, int32_t word, const wb_tensor **result) {
  const wb_network *network = decoder->network;
  *result = NULL;
  if (!word && !(field->needs & WB_NEEDS_PRESENT)) return WB_OK;
  WB_REQUIRE(word > 0 && word <= network->tensors.count);
  const wb_tensor_record *record = &network->tensors.at[word - 1];
  const int place = network->buffers.at[record->buffer].place;
  WB_REQUIRE(field->low < 0 || record->shape.count == field->low);
  WB_REQUIRE(field->high >> record->type & 1);
  WB_REQUIRE(!(field->needs & WB_NEEDS_WRITABLE) || place == WB_PLACE_ARENA || place == WB_PLACE_STATE);
  decoder->watched_uses += record->buffer == decoder->watched_buffer;
  if (!decoder->session) return WB_OK;

  const wb_tensor *tensor = *result = &decoder->session->tensors[word - 1];
  decoder->roots |= decoder->session->tensor_roots[word - 1];
  if (wb_tensor_uses_counts(decoder->session, word - 1)) WB_TRY(wb_resolve_tensor(decoder->session, word - 1));
  for (int i = 0; decoder->replaced && i < decoder->replaced->count; i++) {
    if (tensor == decoder->replaced->at[i]) tensor = *result = &decoder->replacements[i];
  }
  const int last = tensor->rank - 1;
  const bool unit_stride = !tensor->count || (last >= 0 && (tensor->shape[last] == 1 || tensor->strides[last] == 1));
  WB_REQUIRE(!(field->needs & WB_NEEDS_UNIT_STRIDE) || unit_stride);
  WB_REQUIRE(!(field->needs & WB_NEEDS_DENSE) || wb_is_dense(tensor));
  return WB_OK;
}

static wb_status decode_list(wb_decoder *decoder, const wb_field *field, wb_words list, void *member) {
  switch (field->kind) {
    case WB_KIND_GROUP: return wb_decode(decoder, field->group, list, member);
    case WB_KIND_TEXT:
      WB_REQUIRE(!list.count || ((const char *)(list.at + list.count))[-1] == '\0');
      *(const char **)member = list.count ? (const char *)list.at : "";
      return WB_OK;
    case WB_KIND_TENSORS: {
      wb_tensors *tensors = member;
      WB_REQUIRE(list.count <= WB_MAX_LIST);
      tensors->count = list.count;
      for (int i = 0; i < list.count; i++) WB_TRY(decode_tensor(decoder, field, list.at[i], &tensors->at[i]));
      return WB_OK;
    }
    case WB_KIND_DIMS:
      for (int i = 0; i < list.count; i++) WB_TRY(check_dim(decoder, list.at[i]));
      break;
  }
  *(wb_words *)member = list;
  return WB_OK;
}

static wb_status decode_field(wb_decoder *decoder, const wb_field *field, wb_words *words, void *member) {
  switch (field->kind) {
    case WB_KIND_INTEGER: {
      const int32_t value = *(int32_t *)member = take_word(words);
      WB_REQUIRE(value >= field->low);
      if (value > field->high) return wb_fail(WB_ERROR_VERSION, "the value %d needs a newer runtime", (int)value);
      return WB_OK;
    }
    case WB_KIND_REAL: *(float *)member = wb_word_as_float(take_word(words)); return WB_OK;
    case WB_KIND_DIM: return check_dim(decoder, *(wb_dim *)member = take_word(words));
    case WB_KIND_SIZE: return decode_size(decoder, field, take_word(words), member);
    case WB_KIND_TENSOR: return decode_tensor(decoder, field, take_word(words), member);
    default: {
      wb_words list;
      WB_TRY(take_words(words, &list));
      return decode_list(decoder, field, list, member);
    }
  }
}

wb_status wb_decode(wb_decoder *decoder, const wb_field *fields, wb_words words, void *record) {
  for (const wb_field *field = fields; field->name; field++) {
    wb_status status = decode_field(decoder, field, &words, (char *)record + field->offset);
    if (status != WB_OK) return wb_explain(status, "%s", wb_field_names + field->name);
  }
  while (words.count) {
    if (take_word(&words)) return wb_fail(WB_ERROR_VERSION, "it has a field that needs a newer runtime");
  }
  return WB_OK;
}
