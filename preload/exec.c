#include "carry.h"
#include "environment.h"

void carry_start(char **initial_environment)
{
	hide_library(initial_environment);
}
