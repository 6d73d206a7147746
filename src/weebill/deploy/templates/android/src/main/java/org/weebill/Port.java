package org.weebill;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** An input or an output of a model, with the sizes that it had when it was asked for. */
public final class Port {
  public final String name;
  public final Type type;

  /** If it is not 0, an element stands for {@code scale * (element - zeroPoint)}. */
  public final float scale;

  public final int zeroPoint;
  final long[] shape;
  private final long freeAxes;

  Port(String name, long[] facts) {
    this.name = name;
    type = Type.values()[(int) facts[0]];
    freeAxes = facts[1];
    scale = Float.intBitsToFloat((int) facts[2]);
    zeroPoint = (int) facts[3];
    shape = Arrays.copyOfRange(facts, 4, facts.length);
  }

  /** A free size that is not known yet is -1. */
  public long[] shape() {
    return shape.clone();
  }

  /** Whether the size of this axis can change. */
  public boolean isFree(int axis) {
    return axis >= 0 && axis < shape.length && (freeAxes >> axis & 1) != 0;
  }

  /** A new buffer is big-endian, and its user would write or read other numbers than the runtime's. */
  void checkOrder(ByteBuffer buffer) {
    if (type.bytes > 1 && buffer.order() != ByteOrder.nativeOrder()) {
      throw WeebillException.argument("'" + name + "' needs a buffer in ByteOrder.nativeOrder()");
    }
  }

  @Override
  public String toString() {
    return name + ": " + type + Arrays.toString(shape);
  }
}
