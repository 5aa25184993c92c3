// Written by packgrad. Delete this line to keep your changes when you export again.
// Open the serial monitor. Send a digit to record a sample and learn it as that class,
// or p to record one and predict its class.
#include <packgrad_model.h>

const unsigned long MILLISECONDS_PER_READING = 10;

packgrad_reading sample[PACKGRAD_INPUT_SIZE];
float scores[PACKGRAD_OUTPUT_SIZE];

// Put your sensor here, in the units and the order that the model was trained on.
void collect() {
  for (int i = 0; i < PACKGRAD_INPUT_SIZE; i++) {
    sample[i] = analogRead(A0);
    delay(MILLISECONDS_PER_READING);
  }
}

bool succeeded(int status) {
  if (status != PACKGRAD_OK) {
    Serial.print("error ");
    Serial.println(status);
  }
  return status == PACKGRAD_OK;
}

void learn(int label) {
  float loss;
  for (int i = 0; i < PACKGRAD_OUTPUT_SIZE; i++) scores[i] = i == label;
  if (!succeeded(packgrad_learn(sample, scores, PACKGRAD_LEARNING_RATE, &loss))) return;
  Serial.print("loss ");
  Serial.println(loss);
}

void predict() {
  if (!succeeded(packgrad_predict(sample, scores))) return;
  int best = 0;
  for (int i = 1; i < PACKGRAD_OUTPUT_SIZE; i++)
    if (scores[i] > scores[best]) best = i;
  Serial.print("class ");
  Serial.println(best);
}

void setup() { Serial.begin(115200); }

void loop() {
  const int key = Serial.read();
  if (key >= '0' && key <= '9' && key - '0' < PACKGRAD_OUTPUT_SIZE) {
    collect();
    learn(key - '0');
  } else if (key == 'p') {
    collect();
    predict();
  }
}
