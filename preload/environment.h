// The library's entry in the environment.
//
// The loader heeds the last LD_PRELOAD, and getenv the first. So the library travels in an entry of its own at the end,
// "LD_PRELOAD=library:the user's list", and the user's entry is never touched.
#pragma once

// Takes that entry out of environ, and out of the array that the process was started with.
void hide_library(char **initial_environment);
