// Files are known by their first bytes: WebP and HEIC arrive named .jpg, and so do error pages.
#include "engine/image/decode.h"
#include "layers/error.h"

#ifdef TFUSE_HAVE_JPEG
#define JPEG_DECODER (&tfuse_jpeg_decoder)
#else
#define JPEG_DECODER (&tfuse_stb_decoder)
#endif
#ifdef TFUSE_HAVE_WEBP
#define WEBP_DECODER (&tfuse_webp_decoder)
#define FORMATS_READ "JPEG, PNG, WebP, BMP and GIF"
#else
#define WEBP_DECODER NULL
#define FORMATS_READ "JPEG, PNG, BMP and GIF"
#endif

typedef struct {
    const char *pattern; // '?' stands for any byte
    size_t length;
    tfuse_image_format format;
} signature;

#define PATTERN(text) text, sizeof(text) - 1

static const signature images[] = {
    {PATTERN("\xff\xd8\xff"), {"JPEG", JPEG_DECODER}},
    {PATTERN("\x89PNG"), {"PNG", &tfuse_stb_decoder}},
    {PATTERN("RIFF????WEBP"), {"WebP", WEBP_DECODER}},
    {PATTERN("BM?????????????\0\0\0"), {"BMP", &tfuse_stb_decoder}},
    {PATTERN("GIF8?a"), {"GIF", &tfuse_stb_decoder}},
    {PATTERN("????ftypavi"), {"AVIF"}},
    {PATTERN("????ftypmif1????avif"), {"AVIF"}},
    {PATTERN("????ftypmif1????????avif"), {"AVIF"}},
    {PATTERN("????ftyphei"), {"HEIC"}},
    {PATTERN("????ftyphev"), {"HEIC"}},
    {PATTERN("????ftypm?f1"), {"HEIC"}},
    {PATTERN("II*\0"), {"TIFF"}},
    {PATTERN("MM\0*"), {"TIFF"}},
    {PATTERN("\xff\x0a"), {"JPEG XL"}},
    {PATTERN("\0\0\0\x0cJXL "), {"JPEG XL"}},
    {PATTERN("\0\0\0\x0cjP  "), {"JPEG 2000"}},
    {PATTERN("8BPS\0"), {"Photoshop"}},
};

static const signature others[] = {
    {PATTERN("%PDF"), {"a PDF document"}},
    {PATTERN("PK\3\4"), {"a ZIP archive"}},
    {PATTERN("????ftyp"), {"a video"}},
    {PATTERN("version https://git-lfs"), {"a Git LFS pointer"}},
    {PATTERN("<"), {"a web page or other markup"}},
    {PATTERN("\xef\xbb\xbf<"), {"a web page or other markup"}},
};

static const tfuse_image_format *find(const signature *table, size_t count, tfuse_bytes file) {
    for (const signature *entry = table; entry < table + count; entry++) {
        size_t i = 0;
        while (i < entry->length && i < file.size &&
               (entry->pattern[i] == '?' || (unsigned char)entry->pattern[i] == file.data[i]))
            i++;
        if (i == entry->length) return &entry->format;
    }
    return NULL;
}

bool tfuse_image_recognise(const void *bytes, size_t size) {
    return find(images, sizeof images / sizeof *images, (tfuse_bytes){bytes, size}) != NULL;
}

const tfuse_image_format *tfuse_image_format_of(tfuse_bytes file) {
    const tfuse_image_format *image = find(images, sizeof images / sizeof *images, file);
    if (image && image->decoder) return image;
    const tfuse_image_format *other = find(others, sizeof others / sizeof *others, file);
    if (image)
        tfuse_fail(TFUSE_FAULT_UNSUPPORTED, "%s images are not supported; this build reads " FORMATS_READ,
                   image->name);
    else if (other)
        tfuse_fail(TFUSE_FAULT_FORMAT, "not an image, but %s", other->name);
    else if (file.size == 0)
        tfuse_fail(TFUSE_FAULT_FORMAT, "the file is empty");
    else
        tfuse_fail(TFUSE_FAULT_FORMAT, "not an image; this build reads " FORMATS_READ);
    return NULL;
}

bool tfuse_fail_cut_short(void) {
    return tfuse_fail(TFUSE_FAULT_FORMAT, "the file is cut short");
}
