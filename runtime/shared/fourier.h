/* A mixed-radix FFT in Stockham's order, and the spectra made from it. Each number is a vector of LANES signals. */
typedef struct {
  vf re, im;
} wb_complex;

WB_INLINE wb_complex wb_load_complex(const float *x) { return (wb_complex){vf_load(x), vf_load(x + LANES)}; }
WB_INLINE void wb_store_complex(float *y, vf re, vf im) { vf_store(y, re), vf_store(y + LANES, im); }

/* a * w */
WB_INLINE wb_complex wb_turned(wb_complex a, const float *w) {
  const vf re = vf_splat(w[0]), im = vf_splat(w[1]);
  return (wb_complex){vf_sub(vf_mul(a.re, re), vf_mul(a.im, im)), vf_fma(a.re, im, vf_mul(a.im, re))};
}

/* From [done][4][run] floats to [4][done][run]. The twiddles of one transform and of the next are `step` apart. */
WB_INLINE void wb_radix_four(float *y, const float *x, ptrdiff_t done, ptrdiff_t run, const float *twiddles,
                             ptrdiff_t step) {
  const ptrdiff_t quarter = done * run;
  for (ptrdiff_t turn = 0; turn < done * step; turn += step, x += 3 * run) {
    for (const float *end = x + run; x < end; x += 2 * LANES, y += 2 * LANES) {
      const wb_complex a = wb_load_complex(x), b = wb_turned(wb_load_complex(x + run), twiddles + turn);
      const wb_complex c = wb_turned(wb_load_complex(x + 2 * run), twiddles + 2 * turn);
      const wb_complex d = wb_turned(wb_load_complex(x + 3 * run), twiddles + 3 * turn);
      const wb_complex even = {vf_add(a.re, c.re), vf_add(a.im, c.im)}, odd = {vf_add(b.re, d.re), vf_add(b.im, d.im)};
      const wb_complex rest = {vf_sub(a.re, c.re), vf_sub(a.im, c.im)};
      const wb_complex across = {vf_sub(b.im, d.im), vf_sub(d.re, b.re)};
      wb_store_complex(y, vf_add(even.re, odd.re), vf_add(even.im, odd.im));
      wb_store_complex(y + quarter, vf_add(rest.re, across.re), vf_add(rest.im, across.im));
      wb_store_complex(y + 2 * quarter, vf_sub(even.re, odd.re), vf_sub(even.im, odd.im));
      wb_store_complex(y + 3 * quarter, vf_sub(rest.re, across.re), vf_sub(rest.im, across.im));
    }
  }
}

/* The same for any radix: each result is a sum of that many products. */
WB_INLINE void wb_any_radix(float *y, const float *x, ptrdiff_t radix, ptrdiff_t done, ptrdiff_t run,
                            const float *twiddles, ptrdiff_t step) {
  const ptrdiff_t circle = radix * done * step;
  const float *from = x, *last = x + done * radix * run;
  for (ptrdiff_t turn = 0; turn < circle; turn += step, from += (radix - 1) * run) {
    if (from == last) from = x;
    for (const float *end = from + run; from < end; from += 2 * LANES, y += 2 * LANES) {
      wb_complex sum = wb_load_complex(from);
      for (ptrdiff_t term = 1, angle = 0; term < radix; term++) {
        if ((angle += turn) >= circle) angle -= circle;
        const wb_complex product = wb_turned(wb_load_complex(from + term * run), twiddles + angle);
        sum = (wb_complex){vf_add(sum.re, product.re), vf_add(sum.im, product.im)};
      }
      wb_store_complex(y, sum.re, sum.im);
    }
  }
}

/* Transforms `length` numbers in x, and returns whichever of x and y holds the result. Both have room for all the bins,
 * as pairs. `twiddles` is e^(-2 pi i k / length) for each k. Real numbers go in pairs, as half as many complex ones.
 * With a `power` of 1 or 2, each bin is its magnitude or the square of that. */
WB_INLINE float *wb_spectrum(float *x, float *y, ptrdiff_t length, int is_complex, int power, const float *twiddles) {
  const ptrdiff_t points = is_complex ? length : length / 2;
  for (ptrdiff_t done = 1, left = points, radix; left > 1; done *= radix) {
    for (radix = left % 4 ? 2 : 4; left % radix;) radix++;
    left /= radix;
    const ptrdiff_t run = 2 * LANES * left, step = (is_complex ? 2 : 4) * left;
    radix == 4 ? wb_radix_four(y, x, done, run, twiddles, step) : wb_any_radix(y, x, radix, done, run, twiddles, step);
    float *const read = x;
    x = y, y = read;
  }
  if (is_complex && !power) return x;
  for (ptrdiff_t k = 0; k < points + !is_complex; k++) {
    wb_complex bin = wb_load_complex(x + 2 * LANES * (k < points ? k : 0));
    if (!is_complex) { /* the spectra of the even and of the odd samples are told apart by their symmetry */
      const wb_complex mirror = wb_load_complex(x + 2 * LANES * (k ? points - k : 0));
      const wb_complex sum = {vf_add(bin.im, mirror.im), vf_sub(mirror.re, bin.re)};
      const wb_complex odd = wb_turned(sum, twiddles + 2 * k);
      bin.re = vf_mul(vf_add(vf_add(bin.re, mirror.re), odd.re), vf_splat(0.5f));
      bin.im = vf_mul(vf_add(vf_sub(bin.im, mirror.im), odd.im), vf_splat(0.5f));
    }
    if (power) {
      const vf energy = vf_fma(bin.re, bin.re, vf_mul(bin.im, bin.im));
      vf_store(y + LANES * k, power == 1 ? vf_sqrt(energy) : energy);
    } else {
      wb_store_complex(y + 2 * LANES * k, bin.re, bin.im);
    }
  }
  return y;
}

/* `spans` has each band's first bin and its count of bins, and the bands' weights follow one another. */
WB_INLINE void wb_filter_bank(float *y, const float *x, ptrdiff_t bands, const int32_t *spans, const float *weights) {
  for (; bands--; spans += 2, y += LANES) {
    vf sum = vf_splat(0);
    for (ptrdiff_t k = spans[0]; k < spans[0] + spans[1]; k++)
      sum = vf_fma(vf_load(x + LANES * k), vf_splat(*weights++), sum);
    vf_store(y, sum);
  }
}
