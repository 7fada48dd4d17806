// Edge detection in three steps. The arithmetic is in integers, so every device gives equal pixels.

struct Pixel { int x, y; };

__device__ Pixel this_pixel() {
    return {int(blockIdx.x * blockDim.x + threadIdx.x), int(blockIdx.y * blockDim.y + threadIdx.y)};
}

// Beyond the border, an image repeats its outermost pixels.
__device__ int at(const unsigned char* image, int w, int h, int x, int y) {
    return image[min(max(y, 0), h - 1) * w + min(max(x, 0), w - 1)];
}

__global__ void to_gray(const unsigned char* rgb, unsigned char* gray, int w, int h) {
    auto [x, y] = this_pixel();
    if (x >= w || y >= h) return;
    const unsigned char* colour = rgb + 3 * (y * w + x);
    gray[y * w + x] = (77 * colour[0] + 150 * colour[1] + 29 * colour[2] + 128) / 256;
}

__global__ void blur(const unsigned char* gray, unsigned char* smooth, int w, int h) {
    auto [x, y] = this_pixel();
    if (x >= w || y >= h) return;
    int sum = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            sum += (2 - abs(dx)) * (2 - abs(dy)) * at(gray, w, h, x + dx, y + dy);
    smooth[y * w + x] = (sum + 8) / 16;
}

__global__ void sobel(const unsigned char* smooth, unsigned char* edges, int w, int h) {
    auto [x, y] = this_pixel();
    if (x >= w || y >= h) return;
    int across = 0, down = 0;
    for (int d = -1; d <= 1; d++) {
        int weight = 2 - abs(d);
        across += weight * (at(smooth, w, h, x + 1, y + d) - at(smooth, w, h, x - 1, y + d));
        down += weight * (at(smooth, w, h, x + d, y + 1) - at(smooth, w, h, x + d, y - 1));
    }
    edges[y * w + x] = min(abs(across) + abs(down), 255);
}
