// As much of Arduino's core as the sketch uses. The serial port is the standard input and output,
// and the sensor reads 1 or 0, as the last "+" or "-" on that input has said.
#include <cstdio>
#include <iostream>

const int A0 = 14;
static int level;

inline int analogRead(int) { return level; }
inline void delay(unsigned long) {}

static struct {
    void begin(long) {}
    int read() {
        const int key = std::getchar();
        if (key == '+' || key == '-') level = key == '+';
        return key;
    }
    template <class T> void print(T value) { std::cout << value; }
    template <class T> void println(T value) { std::cout << value << '\n'; }
} Serial;

void setup();
void loop();

int main() {
    setup();
    while (!std::feof(stdin)) loop();
}
