/* Elementwise functions of floats. A NaN comes through each. */

WB_ALWAYS_INLINE float wb_float_max(float a, float b) { return a > b || a != a ? a : b; }
WB_ALWAYS_INLINE float wb_float_min(float a, float b) { return a < b || a != a ? a : b; }
WB_ALWAYS_INLINE float wb_float_clamp(float x, float low, float high) { return x < low ? low : x > high ? high : x; }
