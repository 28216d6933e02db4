// How the library goes from program to program. It takes itself out of each process's environment, so that nothing
// copies it to a place where it can't be loaded, and puts itself back at an exec where that is safe.
#pragma once

// Takes the library out of the environment, and readies the wrappers of exec. The constructor calls it once, with its
// third argument, whether or not there is a tracer. It calls dlsym, which may allocate.
void carry_start(char **initial_environment);

// Returns the folder that the library was loaded from, with no slash at the end, or NULL. The tracer's socket is there.
// It may be called before carry_start, and does not allocate. The first call takes the loader's lock.
const char *library_folder(void);

// Returns the library's own absolute path, or NULL, on the same terms.
const char *library_path(void);
