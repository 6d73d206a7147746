package org.weebill;

/** The types of elements, in the order of wb_type in weebill.h. A FLOAT16 is the bits of a short. */
public enum Type {
  FLOAT32(4, float[].class),
  FLOAT16(2, short[].class),
  FLOAT64(8, double[].class),
  INT8(1, byte[].class),
  UINT8(1, byte[].class),
  INT16(2, short[].class),
  UINT16(2, short[].class),
  INT32(4, int[].class),
  UINT32(4, int[].class),
  INT64(8, long[].class),
  BOOL(1, byte[].class);

  public final int bytes;
  final Class<?> array;

  Type(int bytes, Class<?> array) {
    this.bytes = bytes;
    this.array = array;
  }
}
