package org.weebill;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** The elements of one output, in row-major order. They outlive the session. */
public final class Output {
  public final Port port;
  private final ByteBuffer elements;

  Output(Port port, ByteBuffer elements) {
    this.port = port;
    this.elements = elements;
  }

  public long[] shape() {
    return port.shape();
  }

  /** In the native order, with no copy. */
  public ByteBuffer buffer() {
    return elements.duplicate().order(ByteOrder.nativeOrder());
  }

  public float[] floats() {
    float[] array = new float[count(float[].class)];
    buffer().asFloatBuffer().get(array);
    return array;
  }

  public double[] doubles() {
    double[] array = new double[count(double[].class)];
    buffer().asDoubleBuffer().get(array);
    return array;
  }

  public byte[] bytes() {
    byte[] array = new byte[count(byte[].class)];
    buffer().get(array);
    return array;
  }

  public short[] shorts() {
    short[] array = new short[count(short[].class)];
    buffer().asShortBuffer().get(array);
    return array;
  }

  public int[] ints() {
    int[] array = new int[count(int[].class)];
    buffer().asIntBuffer().get(array);
    return array;
  }

  public long[] longs() {
    long[] array = new long[count(long[].class)];
    buffer().asLongBuffer().get(array);
    return array;
  }

  private int count(Class<?> array) {
    if (array != port.type.array) {
      throw WeebillException.argument(
          "output '" + port.name + "' is " + port.type + ", which is no " + array.getSimpleName());
    }
    return elements.remaining() / port.type.bytes;
  }
}
