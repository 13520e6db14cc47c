// Puts the wrappers in place in a process that was started without LD_PRELOAD, by rewriting the
// import tables of the objects that are loaded.
#include "redirect.h"

#include <elf.h>
#include <link.h>

#ifdef __x86_64__
#define IS_IMPORT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#else
#define IS_IMPORT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#endif

struct object {
    uintptr_t base, sealed, sealed_end;  // the loader makes [sealed, sealed_end) read-only
    const Elf64_Sym *symbols;
    const char *strings;
    const Elf64_Rela *tables[2];
    size_t table_sizes[2];
};

struct wrapper {
    const char *name;
    void *address;
};

static struct wrapper wrappers[256];
static size_t wrapper_count;

static struct object describe(const struct dl_phdr_info *info) {
    struct object object = {.base = info->dlpi_addr};
    uintptr_t page = getpagesize();
    for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        uintptr_t start = object.base + part->p_vaddr;
        if (part->p_type == PT_GNU_RELRO) object.sealed = start & -page, object.sealed_end = (start + part->p_memsz) & -page;
        if (part->p_type != PT_DYNAMIC) continue;
        for (const Elf64_Dyn *entry = (void *)start; entry->d_tag != DT_NULL; entry++) {
            uintptr_t value = entry->d_un.d_val;
            void *address = (void *)(value < object.base ? object.base + value : value);
            if (entry->d_tag == DT_SYMTAB) object.symbols = address;
            if (entry->d_tag == DT_STRTAB) object.strings = address;
            if (entry->d_tag == DT_JMPREL) object.tables[0] = address;
            if (entry->d_tag == DT_RELA) object.tables[1] = address;
            if (entry->d_tag == DT_PLTRELSZ) object.table_sizes[0] = value / sizeof(Elf64_Rela);
            if (entry->d_tag == DT_RELASZ) object.table_sizes[1] = value / sizeof(Elf64_Rela);
        }
    }
    return object;
}

static bool contains(const struct dl_phdr_info *info, const void *address) {
    for (const Elf64_Phdr *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && (uintptr_t)address - (info->dlpi_addr + part->p_vaddr) < part->p_memsz) return true;
    return false;
}

// The wrappers are this library's own exported functions. Its symbol table is followed by
// others whose order varies, so its end is found from the hash table's last chain.
static int list_wrappers(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    if (!contains(info, wrappers)) return 0;
    struct object self = describe(info);
    const uint32_t *hash = NULL;
    for (const Elf64_Dyn *entry = _DYNAMIC; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_GNU_HASH) hash = (void *)(entry->d_un.d_val + (entry->d_un.d_val < self.base ? self.base : 0));
    if (!hash) return 1;
    const uint32_t *buckets = hash + 4 + 2 * hash[2], *chains = buckets + hash[0], first = hash[1];
    uint32_t last = first;
    for (uint32_t i = 0; i < hash[0]; i++) last = buckets[i] > last ? buckets[i] : last;
    while (!(chains[last - first] & 1)) last++;
    for (const Elf64_Sym *symbol = self.symbols + first; symbol <= self.symbols + last; symbol++)
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx && wrapper_count < COUNT_OF(wrappers))
            wrappers[wrapper_count++] = (struct wrapper){self.strings + symbol->st_name, (void *)(self.base + symbol->st_value)};
    return 1;
}

static void point(const struct object *object, void **import, void *wrapper) {
    uintptr_t size = getpagesize(), page = (uintptr_t)import & -size;
    bool sealed = page >= object->sealed && page < object->sealed_end;
    if (*import == wrapper || (sealed && SYS(mprotect, page, size, PROT_READ | PROT_WRITE) < 0)) return;
    STORE(*import, wrapper);
    if (sealed) SYS(mprotect, page, size, PROT_READ);
}

static int adopt(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    struct object object = describe(info);
    if (contains(info, wrappers) || !object.symbols || !object.strings) return 0;
    for (int t = 0; t < 2; t++) {
        for (size_t i = 0; object.tables[t] && i < object.table_sizes[t]; i++) {
            const Elf64_Rela *entry = &object.tables[t][i];
            if (!IS_IMPORT(ELF64_R_TYPE(entry->r_info))) continue;
            const Elf64_Sym *symbol = &object.symbols[ELF64_R_SYM(entry->r_info)];
            const char *name = object.strings + symbol->st_name;
            if (symbol->st_shndx != SHN_UNDEF || ELF64_ST_BIND(symbol->st_info) == STB_WEAK) continue;
            for (size_t w = 0; w < wrapper_count; w++)
                if (name[0] == wrappers[w].name[0] && !strcmp(name, wrappers[w].name))
                    point(&object, (void **)(object.base + entry->r_offset), wrappers[w].address);
        }
    }
    return 0;
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *loads) {
    (void)size;
    *(unsigned long long *)loads = info->dlpi_adds;
    return 1;
}

// Cheap to call again, and then it covers the libraries that were loaded since.
EXPORT void gofetch_adopt(void) {
    static unsigned long long covered;
    unsigned long long loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    if (loads == covered) return;
    covered = loads;
    if (!wrapper_count) dl_iterate_phdr(list_wrappers, NULL);
    dl_iterate_phdr(adopt, NULL);
}
