/* Depthwise convolution. Bytes are summed as floats, which is exact below 2^24 and takes one instruction a product. */

enum { MAX_FIXED_WIDTH = 5 };

/* `run` outputs of one vector of channels. With a fixed width, each input is loaded once for all outputs that see it.
 */
WB_INLINE void depthwise_sums(const wb_depthwise_row *d, const char *const *grid, ptrdiff_t channel, vf *sums,
                              wb_type type, int width, int stride, int run) {
  const real *weights = (const real *)d->weights + channel;
  for (ptrdiff_t row = d->height; row--; grid += d->grid_stride) {
    if (!width) {
      for (ptrdiff_t tap = 0; tap < d->width; tap++, weights += d->channels) {
        const vf weight = vf_load(weights);
        FOR_UNROLLED(i, run) {
          sums[i] = vf_fma(vf_load_as(type, grid[i * d->stride + tap * d->dilation], channel), weight, sums[i]);
        }
      }
      continue;
    }
    vf taps[MAX_FIXED_WIDTH];
    WB_UNROLL
    for (int tap = 0; tap < width; tap++, weights += d->channels) taps[tap] = vf_load(weights);
    FOR_UNROLLED(column, (run - 1) * stride + width) {
      const vf x = vf_load_as(type, grid[column], channel);
      FOR_UNROLLED(tap, width) {
        const int i = (column - tap) / stride;
        if (column >= tap && (column - tap) % stride == 0 && i < run) sums[i] = vf_fma(x, taps[tap], sums[i]);
      }
    }
  }
}

/* Not ahead of the loop, where it would take a register from the sums. */
WB_INLINE vf splat_now(const volatile float *number) { return vf_splat(*number); }

WB_INLINE void depthwise_run(const wb_depthwise_row *d, ptrdiff_t first, wb_type type, int width, int stride, int run) {
  const char *const *grid = d->grid + first * d->stride;
  const ptrdiff_t count = d->outputs - first;
  const bool leaks = d->slope != 0;
  FOR_VECTORS(channel, d->channels, LANES) {
    vf sums[WB_DEPTHWISE_RUN];
    const vf bias = vf_load((const real *)d->bias + channel);
    FOR_UNROLLED(i, run) sums[i] = type == WB_FLOAT32 ? bias : vf_splat(0);
    depthwise_sums(d, grid, channel, sums, type, width, stride, run);
    real *output = (real *)d->output + first * d->output_stride + channel;
    if (type == WB_FLOAT32 && leaks) {
      const vf slope = splat_now(&d->slope);
      WB_UNROLL
      for (int i = 0; i < run; i++, output += d->output_stride) {
        if (i < count) vf_store(output, vf_max(vf_mul(sums[i], slope), sums[i]));
      }
      continue;
    }
    const vf low = type == WB_FLOAT32 ? splat_now(&d->low) : bias,
             high = type == WB_FLOAT32 ? splat_now(&d->high) : bias;
    WB_UNROLL
    for (int i = 0; i < run; i++, output += d->output_stride) {
      if (i >= count) break;
      if (type == WB_FLOAT32) vf_store(output, vf_clamp(sums[i], low, high));
#ifndef HALVES
      if (type != WB_FLOAT32) vi_store((int32_t *)output, vi_add(vf_truncate(sums[i]), vf_bits(bias)));
#endif
    }
  }
}

WB_INLINE void depthwise_of_window(const wb_depthwise_row *given, wb_type type, int width, int stride) {
  const wb_depthwise_row d = *given; /* a copy, which no store can alias */
  ptrdiff_t first = 0;
  for (; d.outputs - first > WB_DEPTHWISE_RUN / 2; first += WB_DEPTHWISE_RUN) {
    depthwise_run(&d, first, type, width, stride, WB_DEPTHWISE_RUN);
  }
  if (!width && LANES > 1 && d.outputs - first == 1) { /* as in a streaming model, which makes one step a run */
    depthwise_run(&d, first, type, 0, 0, 1);
  } else if (first < d.outputs)
    depthwise_run(&d, first, type, width, stride, WB_DEPTHWISE_RUN / 2);
}

WB_INLINE void depthwise_of_type(const wb_depthwise_row *d, wb_type type) {
  /* Only x86 has files packed for it that sum bytes as floats. */
  const ptrdiff_t width =
      LANES > 1 && (WB_X86 || type == WB_FLOAT32) && d->dilation == 1 && d->outputs > 1 ? d->width : 0;
  if (width == 3 && d->stride == 1) {
    depthwise_of_window(d, type, 3, 1);
  } else if (width == 3 && d->stride == 2) {
    depthwise_of_window(d, type, 3, 2);
  } else if (width == 5 && d->stride == 1) {
    depthwise_of_window(d, type, 5, 1);
  } else if (width == 5 && d->stride == 2) {
    depthwise_of_window(d, type, 5, 2);
  } else {
    depthwise_of_window(d, type, 0, 0);
  }
}

WB_KERNEL void depthwise(const wb_depthwise_row *d, wb_type input) {
  WB_ASSERT(d->channels >= LANES);
  if (sizeof(real) == 2 || input == WB_FLOAT32) {
    depthwise_of_type(d, WB_FLOAT32);
  } else if (input == WB_INT8) {
    depthwise_of_type(d, WB_INT8);
  } else {
    depthwise_of_type(d, WB_UINT8);
  }
}
