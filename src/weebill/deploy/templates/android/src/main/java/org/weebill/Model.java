package org.weebill;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.util.List;

/** A verified copy of a .wb file, which any sessions on any threads can share. */
public final class Model implements AutoCloseable {
  private final long handle;
  private final List<String> networks;
  private final Object lock = new Object();
  private int users = 1; // this object, and each open session
  private boolean isClosed;

  private Model(long handle) {
    this.handle = handle;
    networks = Native.texts(index -> Native.network(handle, index));
  }

  public static Model load(String path) {
    return new Model(Native.loadFile(Native.bytes(path)));
  }

  public static Model load(byte[] file) {
    return load(ByteBuffer.wrap(file));
  }

  /** From the buffer's position to its limit, which stay as they are. */
  public static Model load(ByteBuffer file) {
    ByteBuffer rest = file.slice();
    if (rest.isDirect()) return new Model(Native.loadBytes(null, rest, 0, rest.capacity()));
    if (rest.isReadOnly()) rest = ByteBuffer.allocate(rest.capacity()).put(rest); // it hides its array
    return new Model(Native.loadBytes(rest.array(), null, rest.arrayOffset(), rest.capacity()));
  }

  /** Reads the stream to its end, as that of an asset, and leaves it open. */
  public static Model load(InputStream file) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream(file.available());
    byte[] piece = new byte[1 << 16];
    for (int length; (length = file.read(piece)) >= 0; ) bytes.write(piece, 0, length);
    return load(bytes.toByteArray());
  }

  /** A file can hold several networks. */
  public List<String> networks() {
    return networks;
  }

  /** Its open sessions go on working, and the memory is freed with the last of them. */
  @Override
  public void close() {
    synchronized (lock) {
      if (!isClosed) release();
      isClosed = true;
    }
  }

  long retain() {
    synchronized (lock) {
      if (isClosed) throw new IllegalStateException("the model is closed");
      users++;
      return handle;
    }
  }

  void release() {
    synchronized (lock) {
      if (--users == 0) Native.freeModel(handle);
    }
  }
}
