/* What a board must supply, usually from I2S or PDM. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

bool microphone_start(uint32_t rate);

/* Waits for mono samples, and gives their count. 0 ends the program. */
size_t microphone_read(int16_t *samples, size_t capacity);
