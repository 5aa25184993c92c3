/* The CRC-32 of zlib, without a table. */
#ifndef PG_CRC_H
#define PG_CRC_H

/* The CRC of any bytes that end in their own CRC. */
#define PG_CRC_RESIDUE UINT32_C(0x2144DF1C)

static inline uint32_t pg_crc(uint32_t crc, const void *data, size_t count) {
    const uint8_t *bytes = (const uint8_t *)data;
    crc = ~crc;
    while (count--) {
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? UINT32_C(0xEDB88320) : 0);
    }
    return ~crc;
}

#endif
