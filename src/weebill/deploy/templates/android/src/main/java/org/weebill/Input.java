package org.weebill;

import java.lang.reflect.Array;
import java.nio.ByteBuffer;

/**
 * The elements of one input, in row-major order. They are read at each run, so one Input can serve many runs. A shape
 * is needed only to give the input a new size.
 */
public class Input {
  private final Object elements; // an array or a ByteBuffer
  final long[] shape;

  Input(Object elements, long[] shape) {
    if (elements == null) throw new NullPointerException("an input's elements are null");
    this.elements = elements;
    this.shape = shape.length == 0 ? null : shape.clone();
  }

  public static Input of(float[] elements, long... shape) {
    return new Input(elements, shape);
  }

  public static Input of(double[] elements, long... shape) {
    return new Input(elements, shape);
  }

  public static Input of(byte[] elements, long... shape) {
    return new Input(elements, shape);
  }

  public static Input of(short[] elements, long... shape) {
    return new Input(elements, shape);
  }

  public static Input of(int[] elements, long... shape) {
    return new Input(elements, shape);
  }

  public static Input of(long[] elements, long... shape) {
    return new Input(elements, shape);
  }

  /** The bytes from the buffer's position to its limit, in the native order. A direct buffer is read in place. */
  public static Input of(ByteBuffer elements, long... shape) {
    return new Input(elements, shape);
  }

  /** A direct buffer of just the elements. */
  ByteBuffer direct(Port port, Staging staging) {
    if (elements instanceof ByteBuffer) {
      ByteBuffer buffer = (ByteBuffer) elements;
      port.checkOrder(buffer);
      return staging.direct(buffer);
    }
    if (elements.getClass() != port.type.array) {
      String wanted = port.type.array.getSimpleName(), given = elements.getClass().getSimpleName();
      throw WeebillException.argument("input '" + port.name + "' needs " + wanted + ", not " + given);
    }
    ByteBuffer copy = staging.reserve((long) Array.getLength(elements) * port.type.bytes);
    if (elements instanceof float[]) copy.asFloatBuffer().put((float[]) elements);
    if (elements instanceof double[]) copy.asDoubleBuffer().put((double[]) elements);
    if (elements instanceof byte[]) copy.put((byte[]) elements);
    if (elements instanceof short[]) copy.asShortBuffer().put((short[]) elements);
    if (elements instanceof int[]) copy.asIntBuffer().put((int[]) elements);
    if (elements instanceof long[]) copy.asLongBuffer().put((long[]) elements);
    return copy;
  }
}
