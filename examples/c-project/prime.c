#include "numbers.h"

bool
is_prime(unsigned n)
{
	for (unsigned d = 2; d <= n / d; d++)
		if (n % d == 0)
			return false;
	return n > 1;
}
