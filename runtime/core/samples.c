/* Cuts a stream of samples into the overlapping blocks that its network takes. The graph keeps all other state. */
#include <stdlib.h>

#include "core/session.h"

enum { REFLECT = 1 }; /* of the note stream_edges. The one above it also mirrors, but repeats the last sample */

/* A stream outlasts a ptrdiff_t of 32 bits. */
static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

/* INT32_MIN unless the note is a number of up to nine digits. */
static int32_t note(const wb_session *session, const char *key) {
  const char *text = wb_metadata(session, key);
  if (!text) return INT32_MIN;
  int32_t number = 0;
  for (const char *next = text + (*text == '-'); *next; next++) {
    if (*next < '0' || *next > '9' || number > 99999999) return INT32_MIN;
    number = 10 * number + (*next - '0');
  }
  return *text == '-' ? -number : number;
}

static wb_status start(wb_session *session) {
  const wb_tensor_info *input = session->inputs;
  const int32_t lead = note(session, "stream_lead");
  const wb_sample_stream first = {.size = (int64_t)(input->bytes / sizeof(int16_t)),
                                  .filled = lead,
                                  .end = (int64_t)(input->bytes / sizeof(int16_t)) - lead,
                                  .step = note(session, "stream_step"),
                                  .warmup = note(session, "stream_warmup"),
                                  .slack = note(session, "stream_slack")};
  if (session->network->inputs.count != 1 || input->type != WB_INT16 || input->free_axes || first.step < 1 ||
      first.step > first.size || lead < 0 || lead >= first.size || first.warmup < 0 || first.slack < -first.size)
    return wb_fail(WB_ERROR_ARGUMENT, "the network takes no stream: compile with a sound preset, and choose 'stream'");
  if (!(session->stream = calloc(1, sizeof first + input->bytes)))
    return wb_fail(WB_ERROR_MEMORY, "there is no memory for the samples");
  *session->stream = first;
  return WB_OK;
}

/* The block is full. */
static wb_status run_block(wb_session *session, wb_answer_function answer, void *user) {
  wb_sample_stream *s = session->stream;
  wb_status status = wb_set_input(session, 0, s->block, session->inputs->bytes);
  if (status == WB_OK) status = wb_run(session);
  if (status == WB_OK && !s->warmup) answer(user, session, s->heard);
  s->has_answered = !s->warmup;
  s->warmup -= s->warmup > 0;
  s->end += s->step;
  s->filled = s->size - s->step;
  s->earlier = s->block[s->step - 1];
  memmove(s->block, s->block + s->step, (size_t)s->filled * sizeof *s->block);
  return status;
}

wb_status wb_push_samples(wb_session *session, const int16_t *samples, size_t count, wb_answer_function answer,
                          void *user) {
  if (!answer || (count && !samples))
    return wb_report(wb_fail(WB_ERROR_ARGUMENT, "a stream needs its samples, and a function for the answers"));
  if (!session->stream) WB_TRY(wb_report(start(session)));
  for (wb_sample_stream *s = session->stream; count;) {
    const size_t room = (size_t)(s->size - s->filled), taken = count < room ? count : room;
    memcpy(s->block + s->filled, samples, taken * sizeof *samples);
    samples += taken, count -= taken;
    s->filled += (int64_t)taken, s->heard += (int64_t)taken;
    if (taken == room) WB_TRY(run_block(session, answer, user));
  }
  return WB_OK;
}

wb_status wb_finish_samples(wb_session *session, wb_answer_function answer, void *user) {
  wb_status status = wb_push_samples(session, NULL, 0, answer, user);
  wb_sample_stream *s = session->stream;
  if (status == WB_OK && s->heard) {
    int64_t last = s->end + ((int64_t)s->warmup - s->has_answered) * s->step; /* where the last answer's block ends */
    while (s->heard >= last + s->slack) last += s->step;
    /* Zeros fill the clip up to `length`, and the samples after that may be its mirror image. */
    const int64_t edges = note(session, "stream_edges"), after = note(session, "stream_after"), skip = edges == REFLECT;
    const int64_t length =
        most(most(s->heard, least(note(session, "stream_length"), last)), last - after - note(session, "stream_spare"));
    const int64_t period = most(2 * (length - skip), 1);
    while (status == WB_OK && s->end <= last) {
      for (int64_t i = s->filled, start = s->end - s->size; i < s->size; i++) {
        const int64_t place = start + i, source = least(place % period, period - 1 + skip - place % period) - start;
        const bool is_mirrored = edges >= REFLECT && place >= length && place < length + after;
        s->block[i] = !is_mirrored ? 0 : source < 0 ? s->earlier : s->block[source];
      }
      status = run_block(session, answer, user);
    }
  }
  wb_reset(session);
  return status;
}
