package org.weebill;

/** A failure, with the runtime's message. */
public final class WeebillException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The failures of wb_status in weebill.h, in its order. */
  public enum Status {
    FILE,
    FORMAT,
    VERSION,
    ARGUMENT,
    SHAPE,
    MEMORY,
    DATA,
    STOPPED,
    DEVICE;

    static Status of(int code) {
      return values()[code - 1];
    }
  }

  public final Status status;

  WeebillException(Status status, String message) {
    super(message);
    this.status = status;
  }

  static WeebillException argument(String message) {
    return new WeebillException(Status.ARGUMENT, message);
  }
}
