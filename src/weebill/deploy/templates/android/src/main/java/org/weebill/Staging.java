package org.weebill;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;

/** The direct buffers that a run reads. It keeps the collector from them, and reuses its own. */
final class Staging {
  private final List<ByteBuffer> copies = new ArrayList<>();
  private final List<ByteBuffer> borrowed = new ArrayList<>();
  private int used;

  /** With the bytes from the position to the limit, and no others. */
  ByteBuffer direct(ByteBuffer buffer) {
    ByteBuffer rest = buffer.slice();
    if (!rest.isDirect()) return reserve(rest.capacity()).put(rest);
    borrowed.add(rest);
    return rest;
  }

  ByteBuffer reserve(long bytes) {
    if (bytes > Integer.MAX_VALUE) throw WeebillException.argument("an input cannot have over 2 GB");
    if (used == copies.size()) copies.add(ByteBuffer.allocateDirect((int) bytes));
    if (copies.get(used).capacity() < bytes) copies.set(used, ByteBuffer.allocateDirect((int) bytes));
    ByteBuffer copy = copies.get(used++);
    ((Buffer) copy).limit((int) bytes); // older Androids lack ByteBuffer's own form of this
    return copy.slice().order(ByteOrder.nativeOrder());
  }

  void finishRun() {
    borrowed.clear();
    used = 0;
  }

  void clear() {
    copies.clear();
  }
}
