#include <assert.h>
#include <stdio.h>

#include "numbers.h"

int
main(void)
{
	assert(is_prime(7919));
	assert(!is_prime(1) && !is_prime(49));
	puts("passed");
}
