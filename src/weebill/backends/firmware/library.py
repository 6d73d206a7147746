"""The hand-written C that layers call. An export holds whole files, and the runtime includes those of shared/ too."""

import re

from weebill.support.runtime_sources import runtime_folder

# Each file, and its functions that others call. A file calls only those above it, and includes nothing.
_FILES = {
    "shared/fixed_point.h": "wb_q31_product wb_rounding_shift wb_scale_double wb_scale_single",
    "shared/reciprocal.h": "wb_reciprocal",
    "shared/integer_functions.h": "wb_quotient wb_remainder wb_mod wb_power wb_multiply_q31",
    "shared/float_functions.h": "wb_float_max wb_float_min wb_float_clamp",
    "shared/float_mod.h": "wb_float_mod",
    "firmware/one_lane.h": "vf_load",
    "shared/fourier.h": "wb_spectrum wb_filter_bank",
    "shared/word_arithmetic.h": "wb_bit_length wb_wide_product",
    "{pairs}.h": "wb_pair_load",
    "shared/integer_spectrum.h": "wb_auto_scale wb_fft_gather wb_band_sums",
    "shared/integer_features.h": "wb_rounded_root wb_without_noise wb_normalized wb_scaled_logarithm",
    "firmware/clamp.h": "clamp clamp_wide",
    "firmware/copy_{copy}.h": "copy_segment",
    "firmware/product_{product}.h": "small_q31_product",
    "firmware/scale_small.h": "scale_small",
    "firmware/paired_sums.h": "paired_sums",
    "firmware/soft_float.h": "real_of real_product real_sum real_quotient real_rounded scale_as_float",
    "firmware/compensated_sum.h": "compensated_sum",
    "firmware/float_to_int.h": "float_to_int32 float_to_int64",
    "firmware/ethos_u.h": "run_on_npu",
}
_PLAIN = {"copy": "plain", "product": "plain", "pairs": "shared/pairs_plain"}
_DSP = {"copy": "dsp", "product": "dsp", "pairs": "firmware/pairs_dsp"}
_VARIANTS = {"dsp": _DSP, "helium": _DSP | {"copy": "helium"}}


def needed_by(code: str, kernels: str) -> list[str]:
    """The text of each file, after those that it calls."""
    words, files = set(re.findall(r"\w+", code)), list[str]()
    for pattern, functions in reversed(_FILES.items()):
        if not words.isdisjoint(functions.split()):
            path = runtime_folder() / pattern.format_map(_VARIANTS.get(kernels, _PLAIN))
            files.insert(0, path.read_text("utf-8").rstrip())
            words.update(re.findall(r"(\w+)\s*\(", files[0]))
    return files
