/* Depthwise convolution: bytes by columns or by tiles of dot products where those suit, and all else by runs. */
#include "config.h"
#include "ops/depthwise_runs.h"
#include "ops/depthwise_tiles.h"
#include "platform/platform.h"
#include "simd/depthwise_columns.h"

/* A unit of work is a band of output rows. All ways share inputs among rows, so bands are few. */
enum { MAX_BAND_ROWS = 32 };
/* A column repays its constants with this many pixels, and a dilated one its first rows with this many outputs. */
enum { MIN_COLUMN_PIXELS = 16, MIN_DESCENT = 3 };

#define HAS_COLUMNS (WB_X86 && WB_CONVOLVES_BYTES)

typedef struct {
  wb_depthwise_record record;
  wb_epilogue_plan epilogue;
  wb_depthwise_tiles tiles;
  wb_depthwise_by_runs runs;
  ptrdiff_t bands; /* of an image */
  bool goes_by_columns;
} depthwise;

/* Without the addresses. */
static wb_depthwise_columns columns_of(const wb_convolution_record *r) {
  return (wb_depthwise_columns){.channels = r->input->shape[3],
                                .height = r->input->shape[1],
                                .width = r->input->shape[2],
                                .input_row_bytes = r->input->strides[1],
                                .input_pixel_bytes = r->input->strides[2],
                                .output_width = r->window.output_width,
                                .stride = r->window.stride_x,
                                .dilation = r->window.dilation_x,
                                .top = r->window.top,
                                .left = r->window.left,
                                .input_zero = r->input_zero};
}

static bool suits_columns(const depthwise *d) {
  const wb_convolution_record *r = &d->record.base;
  const wb_window *w = &r->window;
  const wb_depthwise_columns columns = columns_of(r);
  const bool has_types = r->input->type == WB_UINT8 && r->weights->type == WB_INT8 && !d->record.weight_offset;
  const bool has_window = w->height == WB_COLUMN_TAPS && w->width == WB_COLUMN_TAPS && w->stride_y == w->stride_x &&
                          w->stride_x <= 2 && w->dilation_y == w->dilation_x;
  const bool shares_rows = w->dilation_y == 1 || (w->stride_y == 1 && w->output_height / w->dilation_y >= MIN_DESCENT);
  return has_types && has_window && shares_rows && d->epilogue.requantizes_by_vectors && r->input->count &&
         r->output->shape[1] >= MIN_COLUMN_PIXELS && r->output->strides[1] == columns.channels &&
         wb_fits_columns(&columns);
}

static void run_columns(const depthwise *d, ptrdiff_t batch, ptrdiff_t top, ptrdiff_t bottom) {
  const wb_convolution_record *r = &d->record.base;
  wb_depthwise_columns columns = columns_of(r);
  columns.input = wb_at(r->input, batch, 0, 0), columns.output = wb_at(r->output, batch, 0, 0);
  columns.weights = wb_at(r->weights, batch, 0, 0), columns.bias = wb_bias_of(&d->epilogue, false, 0);
  columns.requantizer = wb_requantizer_at(&d->epilogue, 0);
  wb_run_depthwise_columns(&columns, top, bottom);
}

WB_SMALL static wb_status prepare(void *state, wb_plan *plan) {
  depthwise *d = state;
  const wb_convolution_record *r = &d->record.base;
  const wb_window *w = &r->window;
  const ptrdiff_t channels = r->input->shape[3], threads = plan->machine->threads;
  WB_TRY(wb_prepare_epilogue(&d->epilogue, r, wb_is_byte(r->input->type) ? WB_INT32 : r->input->type, plan));
  WB_REQUIRE(r->input->type != WB_INT16);
  WB_REQUIRE(r->output->shape[2] == channels && r->epilogue.bias && !r->epilogue.residual);
  const wb_type weights = r->weights->type;
  WB_REQUIRE(wb_is_byte(r->input->type) ? weights == WB_FLOAT32 || weights == WB_INT8 || weights == WB_INT16
                                        : weights == r->input->type);
  WB_REQUIRE(weights == WB_INT8 || !d->record.weight_offset);
  WB_REQUIRE(r->weights->shape[1] == wb_product(w->height * w->width, channels));
  if (!r->output->count) return WB_OK;
  WB_REQUIRE(channels == 1 || r->input->strides[3] == 1 || !r->input->count);
  if (HAS_COLUMNS) d->goes_by_columns = plan->machine->isa & WB_ISA_AVX512VNNI && suits_columns(d);
  if (HAS_COLUMNS && d->goes_by_columns) {
    plan->kernel = "integer_depthwise_3x3_avx512vnni";
  } else {
    wb_prepare_depthwise_tiles(&d->tiles, &d->epilogue, d->record.weight_offset, plan);
    if (!d->tiles.kernels) wb_prepare_depthwise_runs(&d->runs, &d->epilogue, &d->record, plan);
  }
  d->bands = wb_min(w->output_height, threads * wb_ceil_divide(w->output_height, threads * MAX_BAND_ROWS));
  plan->units = r->output->shape[0] * d->bands;
  plan->multiply_adds = (double)r->output->count * w->height * w->width;
  plan->work = 2 * plan->multiply_adds;
  return WB_OK;
}

static wb_status run(const void *state, ptrdiff_t begin, ptrdiff_t end, char *scratch) {
  const depthwise *d = state;
  const int64_t height = d->record.base.window.output_height;
  while (begin < end) {
    const ptrdiff_t batch = begin / d->bands, first = begin % d->bands, last = wb_min(first + end - begin, d->bands);
    const ptrdiff_t top = (ptrdiff_t)(height * first / d->bands), bottom = (ptrdiff_t)(height * last / d->bands);
    if (HAS_COLUMNS && d->goes_by_columns) {
      run_columns(d, batch, top, bottom);
    } else if (WB_CONVOLVES_BYTES && d->tiles.kernels) {
      wb_run_depthwise_tiles(&d->tiles, batch, top, bottom, scratch);
    } else {
      wb_run_depthwise_runs(&d->runs, batch, top, bottom, scratch);
    }
    begin += last - first;
  }
  return WB_OK;
}

const wb_operation wb_depthwise_operation = {sizeof(depthwise), prepare, run};
