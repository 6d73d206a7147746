/* Copies of rows, which are often too short to be worth a call to memcpy. */

WB_KERNEL void copy_rows(wb_bytes output, wb_bytes input, ptrdiff_t rows, ptrdiff_t bytes) {
#define COPY_BY(piece)                                                                   \
  for (; rows--; output.data += output.stride, input.data += input.stride) {             \
    FOR_VECTORS(i, bytes, piece) memcpy(output.data + i, input.data + i, (size_t)piece); \
  }
  if (bytes >= 1024) {
    COPY_BY(bytes)
  } else if (bytes >= 32) {
    COPY_BY(32)
  } else if (bytes >= 16) {
    COPY_BY(16)
  } else if (bytes == 8) {
    for (; rows--; output.data += output.stride, input.data += input.stride) memcpy(output.data, input.data, 8);
  } else if (bytes >= 4) {
    COPY_BY(4)
  } else {
    COPY_BY(1)
  }
#undef COPY_BY
}

WB_KERNEL void widen_rows(int16_t *output, wb_bytes input, ptrdiff_t rows, ptrdiff_t columns, uint8_t flip) {
  for (; rows--; output += columns, input.data += input.stride) {
    FOR_VECTORS(i, columns, SHORT_LANES) vs_store(output + i, vs_load_bytes(input.data + i, flip));
  }
}

WB_KERNEL void transpose(wb_floats output, wb_floats input, ptrdiff_t rows, ptrdiff_t columns) {
  if (rows < TRANSPOSED || columns < TRANSPOSED) {
    /* Packed pixels of a few channels. A square reads on into the next pixels, and only its first rows are kept. */
    for (; input.stride == rows && rows * (columns - TRANSPOSED + 1) >= TRANSPOSED; columns -= TRANSPOSED) {
      float square[TRANSPOSED][TRANSPOSED];
      vf_transpose(square[0], TRANSPOSED, input.data, rows);
      for (ptrdiff_t row = 0; row < rows; row++) memcpy(output.data + row * output.stride, square[row], sizeof *square);
      output.data += TRANSPOSED, input.data += TRANSPOSED * rows;
    }
    for (ptrdiff_t row = 0; row < rows; row++) {
      for (ptrdiff_t column = 0; column < columns; column++) {
        memcpy(output.data + row * output.stride + column, input.data + column * input.stride + row, sizeof(float));
      }
    }
    return;
  }
  FOR_VECTORS(row, rows, TRANSPOSED) {
    FOR_VECTORS(column, columns, TRANSPOSED) {
      vf_transpose(output.data + row * output.stride + column, output.stride, input.data + column * input.stride + row,
                   input.stride);
    }
  }
}
