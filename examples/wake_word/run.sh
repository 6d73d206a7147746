#!/bin/sh
# Builds a wake-word firmware for a Cortex-M4, and plays it a WAV file under QEMU.
#
#   sudo apt install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
#   examples/wake_word/run.sh micro_speech_int8.tflite talk.wav 2
#
# The model is an integer one that takes micro_speech's features. The last argument is the word's class, 0 by default.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 MODEL SOUND.wav [CLASS]" >&2; exit 2; }
here=$(dirname "$0")
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT

case "$1" in
  *.wb) weebill export "$1" --target cortex-m4 -o "$build" ;; # it has its front end already
  *) weebill export "$1" --preprocess micro_speech --target cortex-m4 -o "$build" ;;
esac
arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -O2 -Wall -Wextra -DWAKE_CLASS="${3:-0}" -I"$build" \
  "$here/main.c" "$here/qemu_board.c" "$build/net.c" -lm \
  --specs=nano.specs --specs=rdimon.specs -Wl,--section-start=.vectors=0 -o "$build/wake_word.elf"

cp "$2" "$build/sound.wav"
cd "$build"
qemu-system-arm -M mps2-an386 -display none -monitor none -serial none -semihosting -kernel wake_word.elf
