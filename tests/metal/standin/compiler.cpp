// Libraries and pipelines. MSL is close to C++ for OpenCL, which has the same address spaces, vectors and halves, and
// no doubles unless asked. So after a few edits of its text, clang compiles it for the CPU against
// include/metal_stdlib.
#include "standin.h"

#include <dlfcn.h>
#include <filesystem>
#include <fstream>
#include <regex>
#include <sstream>
#include <unistd.h>

namespace fs = std::filesystem;
using std::regex, std::smatch;

struct CompileOptions : Object {
  bool fast_math = true;
  uint64_t version = 0;
};

struct Library : Object {
  Code code = {};
};

struct Function : Library {};

struct PipelineDescriptor : Object {
  Ref<Function> function;
  uint64_t max_threads = 0;
};

static std::string read(const fs::path &path) { return (std::stringstream() << std::ifstream(path).rdbuf()).str(); }

// A parameter of the kernel becomes a variable of its body.
static std::string declare(const smatch &match, Code &code, std::string &sizes) {
  std::string type = match[1], name = match[2], attribute = match[3], index = match[4], value;
  auto has = [&](const char *text) { return type.find(text) != type.npos; };
  if (attribute == "buffer") {
    bool is_reference = type.back() == '&';
    std::string pointee = type.substr(0, type.size() - 1);
    value = (is_reference ? "*(" : "(") + pointee + " *)standin_bindings->buffers[" + index + "]";
    sizes += is_reference ? "sizeof(" + pointee + ")," : "1,";
    code.parameters.push_back({Parameter::BUFFER, unsigned(stoi(index)), has("constant"), false, !has("const")});
  } else if (attribute == "texture") {
    value = "{standin_bindings->textures[" + index + "]}";
    sizes += "0,";
    code.parameters.push_back({Parameter::TEXTURE, unsigned(stoi(index)), false, has("_array"), has("write")});
  } else {
    value = "standin::built_in<" + type + ">(standin_thread->" + attribute + ")";
  }
  return type + " " + name + " = " + value + "; ";
}

// Lines keep their numbers.
static std::string adapt(std::string source, Code &code) {
  static const regex head(R"(^kernel void (\w+)\()"),
      constructor(R"(\b((bool|u?char|u?short|u?int|u?long|half|float)[234])\()"),
      parameter(R"(([^,\s][^\[]*?)\s*\b(\w+) \[\[(\w+)(?:\((\d+)\))?\]\])"), bools("vec<bool, ");
  code.synchronises = source.find("_barrier") != source.npos || source.find("simd_") != source.npos ||
                      source.find("simdgroup_") != source.npos;
  size_t start = source.find("kernel void "), body = source.find('{', start);
  if (body != source.npos) {
    std::string signature = source.substr(start, body - start), variables, sizes;
    smatch match;
    regex_search(signature, match, head);
    code.name = match[1];
    for (std::string rest = match.suffix(); regex_search(rest, match, parameter); rest = match.suffix())
      variables += declare(match, code, sizes);
    source.replace(start, body + 1 - start,
                   "STANDIN_KERNEL(" + sizes + "0) " + variables +
                       std::string(std::count(signature.begin(), signature.end(), '\n'), '\n'));
  }
  return regex_replace(regex_replace(source, constructor, "standin::make<$1>("), bools, "bools<");
}

// Gives the path of a shared library, or nothing and the log. Like Metal, it keeps what it has compiled.
static fs::path compile(const std::string &source, bool fast_math, std::string &log) {
  static const std::string headers = read(STANDIN_INCLUDE "/metal_stdlib") + read(STANDIN_INCLUDE "/metal_types") +
                                     read(STANDIN_INCLUDE "/invocation.h");
  static std::atomic<int> compilations;
  std::string command = "'" STANDIN_ZIG "' clang -x clcpp -cl-std=clc++2021 -cl-no-stdinc -cl-single-precision-constant"
                        " -cl-fp32-correctly-rounded-divide-sqrt -Xclang -cl-ext=-cl_khr_fp64,-__opencl_c_fp64"
                        " -include metal_types -march=x86-64-v3 -O1 -Xclang -ffp-contract=fast-honor-pragmas"
                        " -w -fno-color-diagnostics -fPIC -shared -nostdlib -I'" STANDIN_INCLUDE "'";
  if (fast_math) command += " -cl-fast-relaxed-math";
  fs::path library =
      fs::path(STANDIN_CACHE) / (std::to_string(std::hash<std::string>()(command + headers + source)) + ".so");
  if (exists(library)) return library;
  fs::path work = library.string() + "." + std::to_string(getpid()) + "." + std::to_string(compilations++);
  create_directories(work);
  std::ofstream(work / "program_source") << source;
  command = "cd '" + work.string() + "' && " + command + " program_source -x none '" STANDIN_SELF "' -o out 2>log";
  if (system(command.c_str())) return log = read(work / "log"), fs::path();
  rename(work / "out", library);
  remove_all(work);
  return library;
}

static Library *new_library(Device *, String *source, CompileOptions *options, Object **error) {
  RULE(options->version >= 3 << 16, "pointers in buffers need a newer language version");
  Code code = {};
  std::string log;
  fs::path path = compile(adapt(source->text, code), options->fast_math, log);
  void *handle = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_NOW);
  if (!handle)
    return *error = autorelease(new Error("MTLLibraryErrorDomain", 3, path.empty() ? log : dlerror())), nullptr;
  code.entry = (decltype(code.entry))dlsym(handle, "standin_entry");
  auto *sizes = (const uint64_t *)dlsym(handle, "standin_sizes");
  for (Parameter &parameter : code.parameters) {
    RULE(parameter.index < (parameter.kind == Parameter::BUFFER ? BUFFER_SLOTS : TEXTURE_SLOTS),
         "an index is too large");
    parameter.least_bytes = *sizes++;
  }
  auto *library = new Library;
  library->code = code;
  return library;
}

static Function *new_function(Library *self, String *name) {
  if (name->text != self->code.name) return nullptr;
  auto *function = new Function;
  function->code = self->code;
  return function;
}

static Pipeline *new_pipeline(Device *, PipelineDescriptor *descriptor, uint64_t options, Object **reflection,
                              Object **) {
  RULE(descriptor->function && !options && !reflection, "a pipeline needs a function; reflection is not modelled");
  RULE(descriptor->max_threads <= MAX_THREADS, "a threadgroup has at most 1024 threads");
  auto *pipeline = new Pipeline;
  pipeline->code = descriptor->function->code;
  // Unasked, the compiler may leave room for very few threads.
  pipeline->max_threads = descriptor->max_threads ? descriptor->max_threads : 2 * LANES;
  return pipeline;
}

static const Class &options_class = *new Class("MTLCompileOptions", []() -> Object * { return new CompileOptions; });
static const Class &descriptor_class =
    *new Class("MTLComputePipelineDescriptor", []() -> Object * { return new PipelineDescriptor; });

static Methods methods = {
    {"setFastMathEnabled:", [](CompileOptions *self, bool enabled) { self->fast_math = enabled; }},
    {"setLanguageVersion:", [](CompileOptions *self, uint64_t version) { self->version = version; }},
    {"newLibraryWithSource:options:error:", new_library},
    {"newFunctionWithName:", new_function},
    {"setComputeFunction:", [](PipelineDescriptor *self, Function *function) { self->function = function; }},
    {"setLabel:", [](PipelineDescriptor *, const void *) {}},
    {"setMaxTotalThreadsPerThreadgroup:", [](PipelineDescriptor *self, uint64_t count) { self->max_threads = count; }},
    {"newComputePipelineStateWithDescriptor:options:reflection:error:", new_pipeline},
    {"maxTotalThreadsPerThreadgroup", [](Pipeline *self) { return self->max_threads; }},
    {"threadExecutionWidth", [](Pipeline *) { return LANES; }},
    {"staticThreadgroupMemoryLength", [](Pipeline *) { return 0; }},
};
