package org.weebill;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.function.IntFunction;

/** The functions of weebill_jni.c. Each buffer is direct, and is read from its start to its capacity. */
final class Native {
  static {
    System.loadLibrary("weebill_jni");
  }

  private Native() {}

  static native long loadFile(byte[] path);

  static native long loadBytes(byte[] array, ByteBuffer buffer, int start, int length);

  static native void freeModel(long model);

  static native byte[] network(long model, int index);

  static native long createSession(long model, int threads, byte[] network);

  static native void stop(long session);

  static native void freeSession(long session);

  static native byte[] portName(long session, boolean isOutput, int index);

  static native long[] portFacts(long session, boolean isOutput, int index);

  static native byte[] metadata(long session, boolean isValue, int index);

  static native void resize(long session, long[][] shapes);

  static native void setInput(long session, int index, ByteBuffer buffer);

  static native void setFrame(long session, int width, int height, ByteBuffer[] planes, int[] strides);

  static native void run(long session);

  static native ByteBuffer output(long session, int index);

  static native void reset(long session);

  static native void setSeed(long session, long seed);

  static native long cacheLength(long session);

  static native void truncateCache(long session, long length);

  /** C calls this. */
  static void fail(int status, byte[] message) {
    throw new WeebillException(WeebillException.Status.of(status), new String(message, StandardCharsets.UTF_8));
  }

  static byte[] bytes(String text) {
    if (text.indexOf('\0') >= 0) throw WeebillException.argument("a name cannot hold the character NUL");
    return text.getBytes(StandardCharsets.UTF_8);
  }

  /** The texts from index 0 to the first null. */
  static List<String> texts(IntFunction<byte[]> at) {
    List<String> texts = new ArrayList<>();
    for (byte[] text; (text = at.apply(texts.size())) != null; ) texts.add(new String(text, StandardCharsets.UTF_8));
    return Collections.unmodifiableList(texts);
  }
}
