# Run with cmake -P: writes the file INPUT to the C file OUTPUT, as the string NAME.
file(READ ${INPUT} bytes HEX)
# As characters, since MSVC limits the length of a string literal.
string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${bytes}")
file(WRITE ${OUTPUT} "const char ${NAME}[] = {${bytes}0};\n")
