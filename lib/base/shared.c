#include "base/shared.h"

#include <sys/mman.h>

#include "base/buf.h"

union header {
	size_t size;
	max_align_t aligned;
};

void *
sbx_shared_new(size_t size)
{
	size += sizeof(union header);

	union header *h = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	h = sbx_must(h != MAP_FAILED ? h : NULL);
	h->size = size;
	return h + 1;
}

void
sbx_shared_free(void **shared)
{
	union header *h = (union header *)*shared - 1;

	munmap(h, h->size);
}
