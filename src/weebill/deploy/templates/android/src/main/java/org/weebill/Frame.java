package org.weebill;

import java.nio.ByteBuffer;

/** A camera's frame, for the input of a model that has its own preprocessing. Direct buffers are read in place. */
public final class Frame extends Input {
  /** The bytes from the buffer's position to its limit. A stride counts bytes, and 0 means that there is no padding. */
  public static final class Plane {
    final ByteBuffer buffer;
    final int rowStride, pixelStride;

    public Plane(ByteBuffer buffer, int rowStride) {
      this(buffer, rowStride, 0);
    }

    /** The U and V planes of i420 may have a pixel stride of 2, as those of Android's YUV_420_888 often do. */
    public Plane(ByteBuffer buffer, int rowStride, int pixelStride) {
      if (rowStride < 0 || pixelStride < 0) throw WeebillException.argument("a stride cannot be negative");
      this.buffer = buffer;
      this.rowStride = rowStride;
      this.pixelStride = pixelStride;
    }
  }

  private final int width, height;
  private final Plane[] planes;

  public Frame(int width, int height, Plane... planes) {
    super(planes, new long[0]);
    this.width = width;
    this.height = height;
    this.planes = planes.clone();
  }

  void set(long session, Port port, Staging staging) {
    ByteBuffer[] buffers = new ByteBuffer[planes.length];
    int[] strides = new int[2 * planes.length];
    long pixelBytes = port.shape.length == 3 ? port.shape[2] : 1;
    for (int i = 0; i < planes.length; i++) {
      buffers[i] = staging.direct(planes[i].buffer);
      strides[2 * i] = planes[i].rowStride;
      // Android gives the bytes of a whole pixel, as 4 for RGBA, where the runtime asks only about gaps.
      strides[2 * i + 1] = planes[i].pixelStride == pixelBytes && pixelBytes > 1 ? 0 : planes[i].pixelStride;
    }
    Native.setFrame(session, width, height, buffers, strides);
  }
}
