// A stand-in for Metal, for x86-64 Linux. It answers the back end's messages, runs MSL on the CPU, and ends the process
// when one of Metal's documented rules is broken. Three variables change its behaviour:
//   STANDIN_DISCRETE  it is a GPU with memory of its own, and not one of Apple's
//   STANDIN_IGNORE    the message with this selector does nothing and yields zero
//   STANDIN_SWAP      buffers 0 and 1 of every kernel change places
#pragma once

#include "include/invocation.h"

#include <atomic>
#include <cstdarg>
#include <cstdint>
#include <functional>
#include <string>
#include <tuple>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

[[noreturn]] void violation(const std::string &rule);
#define RULE(condition, rule) ((condition) ? void() : violation(rule))

// runtime.cpp

struct Object {
  std::atomic<int> references{1};
  Object();
  virtual ~Object();
};

bool is_alive(const Object *object);
EXPORT Object *objc_retain(Object *object);
EXPORT void objc_release(Object *object);
Object *autorelease(Object *object);

// A strong reference.
template <typename T> class Ref {
  T *object;

public:
  Ref(T *target = nullptr) : object(static_cast<T *>(objc_retain(target))) {}
  Ref(const Ref &other) : Ref(other.object) {}
  ~Ref() { objc_release(object); }
  Ref &operator=(Ref other) { return std::swap(object, other.object), *this; }
  T *operator->() const { return object; }
  operator T *() const { return object; }
};

// What lasts as long as the process.
struct Permanent : Object {};

struct Class : Permanent {
  std::string name;
  Object *(*create)();
  Class(const char *name, Object *(*create)());
};

struct String : Object {
  std::string text;
  String(std::string content) : text(std::move(content)) {}
};

struct Array : Object {
  std::vector<Ref<Object>> items;
};

struct Error : Object {
  std::string domain, description;
  int64_t code;
  Error(std::string in, int64_t number, std::string text) : domain(in), description(text), code(number) {}
};

inline Object *string(std::string text) { return autorelease(new String(std::move(text))); }

// Comes back in both an integer and a floating register, so that one objc_msgSend serves both kinds of result.
struct Result {
  uint64_t integer;
  double real;
};

// A class's method, from a lambda whose first parameter is the receiver. `init` helps to define them in tables.
struct Method {
  std::function<bool(Object *)> applies;
  std::function<Result(Object *, va_list)> call;
  const char *selector;

  template <typename Body> Method(const char *name, Body body) : selector(name) { init(+body); }

private:
  template <typename T> static T next(va_list arguments) {
    if constexpr (std::is_convertible_v<T, const Object *>) {
      Object *object = va_arg(arguments, Object *);
      RULE(object && is_alive(object) && dynamic_cast<T>(object), "an argument is nil, released or of another class");
      return static_cast<T>(object);
    } else if constexpr (sizeof(T) == 1) {
      return T(va_arg(arguments, int) & 0xff);
    } else {
      return va_arg(arguments, T);
    }
  }

  template <typename Returned, typename Self, typename... Parameters>
  void init(Returned (*body)(Self *, Parameters...)) {
    applies = [](Object *self) { return dynamic_cast<Self *>(self) != nullptr; };
    call = [body](Object *self, [[maybe_unused]] va_list arguments) -> Result {
      std::tuple<Self *, Parameters...> values{static_cast<Self *>(self), next<Parameters>(arguments)...};
      if constexpr (std::is_void_v<Returned>)
        return std::apply(body, values), Result{};
      else if constexpr (std::is_floating_point_v<Returned>)
        return {0, std::apply(body, values)};
      else
        return {(uint64_t)std::apply(body, values), 0};
    };
  }
};

struct Methods {
  Methods(std::initializer_list<Method> methods);
};

// device.cpp

constexpr uint64_t MAX_THREADS = 1024, MAX_SHARED_BYTES = 32 << 10;

struct Device : Permanent {
  bool is_apple;
  std::atomic<uint64_t> allocated{0};
};

struct Resource : Object {
  Device *device;
  uint64_t length;
  Resource(Device *owner, uint64_t bytes) : device(owner), length(bytes) { device->allocated += length; }
  ~Resource() { device->allocated -= length; }
};

// The same memory is mapped twice. Kernels use `gpu`, which they can touch only while the buffer is resident.
struct Buffer : Resource {
  char *host, *gpu;
  bool is_shared;
  int protection = 0;
  Buffer(Device *owner, uint64_t bytes, bool shared);
  ~Buffer();
};

// Gives each buffer the protection that `wanted` says.
void protect_buffers(const std::function<int(const Buffer *)> &wanted);

struct Texture : Resource {
  Texels texels;
  uint64_t usage;
  std::vector<char> memory;
  using Resource::Resource;
};

// compiler.cpp

struct Parameter {
  enum { BUFFER, TEXTURE } kind;
  unsigned index;
  bool is_constant, is_array, is_written;
  uint64_t least_bytes;
};

struct Code {
  void (*entry)(const Invocation *);
  std::string name;
  std::vector<Parameter> parameters;
  bool synchronises;
};

struct Pipeline : Object {
  Code code;
  uint64_t max_threads;
};

// threads.cpp

struct Size {
  uint64_t width, height, depth;
};

// False if the kernel touched memory that is not resident.
bool run_grid(const Code &code, const Bindings &bindings, Size groups, Size threads);
