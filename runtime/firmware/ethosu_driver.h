/* As much of the interface of Arm's Ethos-U core driver as an export uses, so that it can be measured and tested
 * without the driver. The real structure has more fields: firmware must be built with the driver's own header.
 */
#ifndef WEEBILL_ETHOSU_DRIVER_H
#define WEEBILL_ETHOSU_DRIVER_H

#include <stddef.h>
#include <stdint.h>

struct ethosu_driver {
  uint64_t fast_memory;
  size_t fast_memory_size;
};

struct ethosu_driver *ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver *driver);
int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, int payload_bytes, uint64_t *bases,
                     const size_t *sizes, int count, void *user);

#endif
