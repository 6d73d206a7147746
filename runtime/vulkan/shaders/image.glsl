// For shaders whose invocations each make four channels of one pixel.

ivec4 pixel_of(int index) {
  const ivec4 sizes = p.sizes.inner;
  const int channel = 4 * take(index, divide_up(sizes.w, 4)), x = take(index, sizes.z), y = take(index, sizes.y);
  return ivec4(index, y, x, channel);
}

vec4 load_pixel(ivec4 target, int y, int x) {
  const int at = address(WB_VK_SOURCE, ivec4(target.x, y, x, target.w));
  return load_lanes(WB_VK_SOURCE, SOURCE_FORMAT, at, p.sizes.inner.w - target.w);
}

void store_pixel(ivec4 target, vec4 value) {
  store_lanes(address(WB_VK_TARGET, target), p.sizes.inner.w - target.w, value);
}
