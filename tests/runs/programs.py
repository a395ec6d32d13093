"""One program in each language. Its first argument says what it does, and its second how much."""

PYTHON = """
import os, sys, time

task, amount = sys.argv[1], int(sys.argv[2])
if task == "echo":
    print(sys.argv[3], sys.stdin.read(), sep="|", end="")
    print("aside", file=sys.stderr)
    sys.exit(amount)
if task == "hang":
    print("began", end="")
    time.sleep(amount)
if task == "memory":
    held = b"x" * (amount << 20)
    time.sleep(0.3)
if task == "processes":
    made = 0
    try:
        while made < amount:
            os.posix_spawnp("sleep", ["sleep", "100"], os.environ)
            made += 1
    except OSError:
        pass
    print(made)
if task == "disk":
    with open("file", "wb", buffering=0) as file:
        try:
            for _ in range(amount):
                file.write(bytes(1 << 20))
        except OSError as error:
            print(error, file=sys.stderr)
    print(os.path.getsize("file"))
if task == "flood":
    for _ in range(amount):
        print("x" * 99_999)
    print("last")
"""

JAVASCRIPT = """
const fs = require("fs");
const [task, given, word] = process.argv.slice(2), amount = Number(given);
if (task === "echo") {
  process.stdout.write(`${word}|${fs.readFileSync("/dev/stdin", "utf8")}`);
  console.error("aside");
  process.exit(amount);
}
if (task === "hang") {
  process.stdout.write("began");
  setTimeout(() => {}, 1000 * amount);
}
if (task === "memory") {
  globalThis.held = Buffer.alloc(amount << 20, 1);
  setTimeout(() => {}, 300);
}
if (task === "processes") {
  const { spawn } = require("child_process");
  let made = 0;
  while (made < amount && spawn("sleep", ["100"], { stdio: "ignore" }).on("error", () => {}).pid) {
    made++;
  }
  console.log(made);
  process.exit();
}
if (task === "disk") {
  try {
    for (let i = 0; i < amount; i++) fs.appendFileSync("file", Buffer.alloc(1 << 20));
  } catch (error) {
    console.error(error.message);
  }
  console.log(fs.statSync("file").size);
}
if (task === "flood") {
  for (let i = 0; i < amount; i++) console.log("x".repeat(99999));
  console.log("last");
  process.exit();
}
"""

GO = """
package main

import ("bytes"; "fmt"; "io"; "os"; "os/exec"; "runtime"; "strconv"; "strings"; "time")

func main() {
    amount, _ := strconv.Atoi(os.Args[2])
    switch os.Args[1] {
    case "echo":
        input, _ := io.ReadAll(os.Stdin)
        fmt.Printf("%s|%s", os.Args[3], input)
        fmt.Fprintln(os.Stderr, "aside")
        os.Exit(amount)
    case "hang":
        fmt.Print("began")
        time.Sleep(time.Duration(amount) * time.Second)
    case "memory":
        held := bytes.Repeat([]byte{1}, amount<<20)
        time.Sleep(300 * time.Millisecond)
        runtime.KeepAlive(held)
    case "processes":
        // The runtime dies if it cannot make a thread, so the count is printed as it grows.
        for made := 1; made <= amount && exec.Command("sleep", "100").Start() == nil; made++ {
            fmt.Println(made)
        }
    case "disk":
        file, _ := os.Create("file")
        for range amount {
            if _, err := file.Write(make([]byte, 1<<20)); err != nil {
                fmt.Fprintln(os.Stderr, err)
                break
            }
        }
        status, _ := file.Stat()
        fmt.Println(status.Size())
    case "flood":
        for range amount {
            fmt.Println(strings.Repeat("x", 99999))
        }
        fmt.Println("last")
    }
}
"""

CPP = r"""
#include <iostream>
#include <cstdio>
#include <fcntl.h>
#include <unistd.h>

int main(int, char** argv) {
    std::string task = argv[1];
    int amount = std::stoi(argv[2]);
    if (task == "echo") {
        std::cout << argv[3] << "|" << std::cin.rdbuf();
        std::cerr << "aside\n";
        return amount;
    }
    if (task == "hang") {
        std::ios::sync_with_stdio(false);
        std::cout << "began";
        sleep(amount);
    }
    if (task == "memory") {
        volatile char* held = new char[amount << 20];
        for (int i = 0; i < amount << 20; i += 4096) held[i] = 1;
        usleep(300000);
    }
    if (task == "processes") {
        int made = 0;
        for (pid_t pid; made < amount && (pid = fork()) >= 0; made++) {
            if (pid == 0) _exit(sleep(100));
        }
        std::cout << made << "\n";
    }
    if (task == "disk") {
        static char block[1 << 20];
        int file = creat("file", 0644);
        for (int i = 0; i < amount; i++) {
            if (write(file, block, sizeof block) < 0) {
                std::perror("write");
                break;
            }
        }
        std::cout << lseek(file, 0, SEEK_END) << "\n";
    }
    if (task == "flood") {
        for (int i = 0; i < amount; i++) std::cout << std::string(99999, 'x') << "\n";
        std::cout << "last\n";
    }
}
"""

PROGRAMS = {"python": PYTHON, "javascript": JAVASCRIPT, "go": GO, "cpp": CPP}
