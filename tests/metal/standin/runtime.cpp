// The Objective-C runtime and Foundation: messages, reference counts and autorelease pools.
#include "standin.h"

#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <typeinfo>

using Selector = const std::pair<const std::string, std::vector<Method>> *;

struct Runtime {
  std::mutex lock;
  std::set<const Object *> live;
  std::map<std::string, std::vector<Method>> methods;
  std::map<std::string, Class *> classes;
};

// Never destroyed, since the GPU's thread outlives main.
static Runtime &runtime() {
  static Runtime *state = new Runtime;
  return *state;
}

void violation(const std::string &rule) {
  fprintf(stderr, "Metal stand-in: %s\n", rule.c_str());
  abort();
}

Object::Object() {
  std::lock_guard guard(runtime().lock);
  runtime().live.insert(this);
}

Object::~Object() {
  std::lock_guard guard(runtime().lock);
  runtime().live.erase(this);
}

bool is_alive(const Object *object) {
  std::lock_guard guard(runtime().lock);
  return runtime().live.count(object);
}

EXPORT size_t standin_live_objects() {
  std::lock_guard guard(runtime().lock);
  size_t count = 0;
  for (const Object *object : runtime().live) count += !dynamic_cast<const Permanent *>(object);
  return count;
}

EXPORT Object *objc_retain(Object *object) {
  RULE(!object || is_alive(object), "an object was retained after its release");
  if (object) object->references++;
  return object;
}

EXPORT void objc_release(Object *object) {
  RULE(!object || is_alive(object), "an object was released too often");
  if (!object || --object->references) return;
  RULE(!dynamic_cast<Permanent *>(object), "a device or a class was released too often");
  delete object;
}

// An object, so that one that is never popped counts as a leak.
struct Pool : Object {
  Pool *outer;
  std::vector<Object *> objects;
};

static thread_local Pool *innermost;

Object *autorelease(Object *object) { return innermost->objects.emplace_back(object); }

EXPORT Pool *objc_autoreleasePoolPush() {
  Pool *pool = new Pool;
  pool->outer = innermost;
  return innermost = pool;
}

EXPORT void objc_autoreleasePoolPop(Pool *pool) {
  RULE(pool && pool == innermost, "autorelease pools were popped out of order");
  for (Object *object : pool->objects) objc_release(object);
  innermost = pool->outer;
  delete pool;
}

Class::Class(const char *text, Object *(*maker)()) : name(text), create(maker) { runtime().classes[name] = this; }

Methods::Methods(std::initializer_list<Method> methods) {
  for (const Method &method : methods) runtime().methods[method.selector].push_back(method);
}

EXPORT Class *objc_getClass(const char *name) {
  RULE(runtime().classes.count(name), std::string("there is no class ") + name);
  return runtime().classes[name];
}

EXPORT Selector sel_registerName(const char *name) {
  RULE(runtime().methods.count(name), std::string("there is no selector ") + name);
  return &*runtime().methods.find(name);
}

// On x86-64 Linux, a variadic function finds its arguments where any other does.
EXPORT Result objc_msgSend(Object *self, Selector selector, ...) {
  const auto &[name, methods] = *selector;
  const char *ignored = getenv("STANDIN_IGNORE");
  if (!self || (ignored && name == ignored)) return {};
  RULE(is_alive(self), name + " was sent to a released object");
  RULE(innermost, name + " was sent with no autorelease pool in place");
  for (const Method &method : methods) {
    if (!method.applies(self)) continue;
    va_list arguments;
    va_start(arguments, selector);
    Result result = method.call(self, arguments);
    va_end(arguments);
    return result;
  }
  violation(name + " is not recognised by " + typeid(*self).name());
}

struct Dictionary : Object {};

static Object *string_from_utf8(Class *self, const char *text) {
  RULE(self->name == "NSString" && text, "stringWithUTF8String: needs NSString and a string");
  // Bytes that UTF-8 never uses stand for all that is malformed.
  return strpbrk(text, "\xc0\xc1\xfe\xff") ? nullptr : string(text);
}

static const Class &string_class = *new Class("NSString", nullptr);

static Methods foundation = {
    {"new", [](Class *self) { return self->create(); }},
    {"stringWithUTF8String:", string_from_utf8},
    {"UTF8String", [](String *self) { return self->text.c_str(); }},
    {"count", [](Array *self) { return self->items.size(); }},
    {"objectAtIndex:", [](Array *self, uint64_t index) -> Object * { return self->items.at(index); }},
    {"localizedDescription", [](Error *self) { return string(self->description); }},
    {"domain", [](Error *self) { return string(self->domain); }},
    {"code", [](Error *self) { return self->code; }},
    {"userInfo", [](Error *) { return autorelease(new Dictionary); }},
    {"description", [](Dictionary *) { return string("{ Origin = StandIn; }"); }},
};
